/* Flips a page between writable and executable, as a JIT does, and prints how many seconds that
   took. Then it works for a while. Usage: flipping FLIPS MS */
#include "workload.h"

#include <sys/mman.h>

FRAME void flip(char *page, int flips) {
    for (int i = 0; i < flips; i++) {
        mprotect(page, 4096, PROT_READ | PROT_WRITE);
        page[0] = i;
        mprotect(page, 4096, PROT_READ | PROT_EXEC);
        SPIN(20000);
    }
}

FRAME void work(int ms) { BURN(ms); }

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    char *pages = mmap(0, 3 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct timespec began, ended;
    clock_gettime(CLOCK_MONOTONIC, &began);
    flip(pages + 4096, atoi(argv[1]));
    clock_gettime(CLOCK_MONOTONIC, &ended);
    printf("%f\n", ended.tv_sec - began.tv_sec + (ended.tv_nsec - began.tv_nsec) / 1e9);
    work(atoi(argv[2]));
    AFTER_CALL();
}
