/* Makes the cheapest of system calls, and prints the microseconds that took. Usage: cheap_calls COUNT */
#include "../../tests/workloads/workload.h"

int main(int argc, char **argv) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int count = atoi(argv[1]); count; count--) getppid();
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%ld\n", (end.tv_sec - start.tv_sec) * 1000000 + (end.tv_nsec - start.tv_nsec) / 1000);
}
