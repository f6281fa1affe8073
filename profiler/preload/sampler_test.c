/* Prints, for each size in a repeating rhythm, how many of its blocks were sampled. Its arguments
 * are a seed, the distance, the number of rounds and the sizes. A unit test builds and runs it. */
#include <stdio.h>
#include <stdlib.h>

#include "sampler.h"

int main(int count, char **words) {
    enum { MAX_WORDS = 64 };
    uint64_t numbers[MAX_WORDS] = {0};
    long sampled[MAX_WORDS] = {0};
    if (count > MAX_WORDS) return 1;
    for (int index = 1; index < count; index++) numbers[index] = strtoull(words[index], NULL, 10);
    uint64_t state = state_from(numbers[1]);
    for (uint64_t round = 0; round < numbers[3]; round++)
        for (int index = 4; index < count; index++) sampled[index] += is_sampled(&state, numbers[index], numbers[2]);
    for (int index = 4; index < count; index++) printf("%ld\n", sampled[index]);
}
