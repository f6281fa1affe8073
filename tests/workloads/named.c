/* main -> outer -> (inlined) middle -> LEAF, a static function right after an exported one.
 * Runs for argv[1] milliseconds, or until it is killed. Also built as a library. */
#include "workload.h"

#ifndef LEAF
#define LEAF hidden_leaf
#endif

FRAME void exported_neighbour(void) { AFTER_CALL(); }

static FRAME void LEAF(void) { SPIN(2000000); }

static inline __attribute__((always_inline)) void middle(void) {
    LEAF(); /* the inlined call */
    AFTER_CALL();
}

FRAME void outer(int ms) {
    FOR_CPU_MS(ms) middle(); /* the outer call */
}

int main(int argc, char **argv) {
    ready();
    outer(argc > 1 ? atoi(argv[1]) : 60000);
    AFTER_CALL();
    return 0;
}
