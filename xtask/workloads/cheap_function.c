/* Calls the cheapest of functions, and prints the microseconds that took. Usage: cheap_function COUNT */
#include "../../tests/workloads/workload.h"

FRAME void cheap(void) { getpagesize(); AFTER_CALL(); }

int main(int argc, char **argv) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int count = atoi(argv[1]); count; count--) cheap();
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%ld\n", (end.tv_sec - start.tv_sec) * 1000000 + (end.tv_nsec - start.tv_nsec) / 1000);
}
