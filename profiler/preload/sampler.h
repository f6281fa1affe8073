/* Choosing which blocks to sample. Each block gets a draw of its own, so no rhythm of sizes can
 * fall in step with the sampler. profiler-common/src/heap.rs has the weights that go with this. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A state for `is_sampled`, which must be odd. This is SplitMix64's finalizer. */
static inline uint64_t state_from(uint64_t seed) {
    seed = (seed ^ (seed >> 30)) * 0xbf58476d1ce4e5b9;
    seed = (seed ^ (seed >> 27)) * 0x94d049bb133111eb;
    return (seed ^ (seed >> 31)) | 1;
}

/* True with a chance of size / distance, where an empty block counts as one byte. A state of zero
 * stays zero and always gives true, so the caller needs no other test for a new thread. */
static inline bool is_sampled(uint64_t *state, size_t size, uint64_t distance) {
    *state *= 0xd1342543de82ef95;
    uint64_t draw = (uint64_t)(((unsigned __int128)*state * distance) >> 64);
    return draw < size + (size == 0);
}
