/* Measures what interrupts cost it: spins reading the clock, some frames deep, and prints the median
   gap of over 3 µs, in nanoseconds. Usage: gaps DEPTH SECONDS */
#include "../../tests/workloads/workload.h"

enum { MOST = 1 << 16 };
static long gaps[MOST], count;

static inline __attribute__((always_inline)) long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

FRAME void descend(int depth, double seconds) {
    if (depth > 0) {
        descend(depth - 1, seconds);
        AFTER_CALL();
        return;
    }
    for (long last = now(), end = last + seconds * 1e9, next; (next = now()) < end; last = next)
        if (next - last > 3000 && count < MOST) gaps[count++] = next - last;
}

static int compare(const void *a, const void *b) {
    return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b);
}

int main(int argc, char **argv) {
    /* The start-up code and the clock are the other seven frames. */
    descend(atoi(argv[1]) - 7, atof(argv[2]));
    qsort(gaps, count, sizeof *gaps, compare);
    printf("%ld\n", gaps[count / 2]);
}
