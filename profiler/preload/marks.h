/* The set of sampled blocks, as a bit for each 8 bytes of the address space. It takes no lock, so it
 * is safe in signal handlers and across fork. Only the pages that hold a set bit use memory. */
#pragma once
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ADDRESS_BITS = 48, REGION_BITS = 30, GRAIN_BITS = 3 };
enum { REGIONS = 1 << (ADDRESS_BITS - REGION_BITS), MARKS_PER_REGION = 1 << (REGION_BITS - GRAIN_BITS) };

typedef _Atomic uint64_t Marks;

static Marks *_Atomic regions[REGIONS];

static inline Marks *_Atomic *region_of(uintptr_t block) {
    return &regions[(block >> REGION_BITS) % REGIONS];
}

static inline Marks *word_of(Marks *region, uintptr_t block) {
    return &region[(block >> GRAIN_BITS) % MARKS_PER_REGION / 64];
}

static inline uint64_t bit_of(uintptr_t block) {
    return (uint64_t)1 << ((block >> GRAIN_BITS) % 64);
}

static inline bool is_marked(uintptr_t block) {
    Marks *region = atomic_load_explicit(region_of(block), memory_order_relaxed);
    return region && atomic_load_explicit(word_of(region, block), memory_order_relaxed) & bit_of(block);
}

/* Returns false if there is no memory for the mark. */
static inline bool mark(uintptr_t block) {
    Marks *region = atomic_load(region_of(block));
    if (!region) {
        /* An allocator may wrap `mmap`, and allocate there. */
        int error = errno;
        long size = MARKS_PER_REGION / 8;
        long flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        long mapped = syscall(SYS_mmap, 0L, size, (long)(PROT_READ | PROT_WRITE), flags, -1L, 0L);
        errno = error;
        if (mapped == -1) return false;
        if (atomic_compare_exchange_strong(region_of(block), &region, (Marks *)mapped)) {
            region = (Marks *)mapped;
        } else {
            syscall(SYS_munmap, mapped, size);
        }
    }
    atomic_fetch_or(word_of(region, block), bit_of(block));
    return true;
}

/* The block must be marked. */
static inline void unmark(uintptr_t block) {
    atomic_fetch_and(word_of(atomic_load(region_of(block)), block), ~bit_of(block));
}
