/* A timer may never interrupt a PLT stub, which is one jump. So this drops the stubs' page before
   each of 100 calls, and each faults at the stub. */
#include "workload.h"

#include <sched.h>
#include <sys/mman.h>

#define OWN_PAGE __attribute__((aligned(4096), section(".text.own_page"), used))

extern char __executable_start[], etext[];

/* Linkers put the stubs before the other code, or after it. */
OWN_PAGE FRAME void plt(void) {
    char *page = (char *)plt, *after = page + 4096;
    /* A call through a pointer uses no stub. */
    int (*volatile advise)(void *, size_t, int) = madvise;
    for (int round = 0; round < 100; round++) {
        advise(__executable_start, page - __executable_start, MADV_DONTNEED);
        advise(after, etext - after, MADV_DONTNEED);
        sched_getcpu();
    }
}

/* It keeps later code off that page. */
OWN_PAGE FRAME void next_page(void) { AFTER_CALL(); }

int main(void) {
    plt();
    AFTER_CALL();
}
