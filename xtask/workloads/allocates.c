/* Five million allocations a second, of 16 to 271 bytes, for two seconds; and a site with 100 MB.
 * `allocates pace` prints the work between allocations that gives that rate on this machine, and
 * `allocates WORK` prints the microseconds that it took. `allocates WORK forever` prints them for
 * each million allocations. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FRAME __attribute__((noipa))

static void *blocks[4096];
static unsigned long state = 1;

static clockid_t timer = CLOCK_MONOTONIC;

static double microseconds(void) {
    struct timespec now;
    clock_gettime(timer, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

FRAME static double churn(long allocations, long work) {
    double began = microseconds();
    while (allocations--) {
        for (long step = 0; step <= work; step++) state = state * 6364136223846793005 + (state >> 40 | 1);
        void **slot = &blocks[state >> 52];
        free(*slot);
        *slot = malloc(16 + (state >> 32 & 255));
    }
    return microseconds() - began;
}

FRAME static void hundred_megabytes(void) {
    for (int block = 0; block < 100000; block++) {
        free(blocks[0]);
        blocks[0] = malloc(1000);
        __asm__ volatile("" ::: "memory");
    }
}

int main(int count, char **words) {
    if (!strcmp(words[1], "pace")) {
        timer = CLOCK_THREAD_CPUTIME_ID;
        long work = 10;
        for (int round = 0; round < 12; round++) work = work * 40000 / churn(200000, work) + 1;
        return printf("%ld\n", work) < 0;
    }
    while (count > 2) printf("%.0f\n", churn(1000000, atol(words[1]))), fflush(stdout);
    printf("%.0f\n", churn(10000000, atol(words[1])));
    hundred_megabytes();
}
