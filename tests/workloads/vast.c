/* Like a browser: megabytes of code, built with frame pointers and without unwind data.
   Usage: vast MS */
#include "workload.h"

__asm__(".pushsection .text.unlikely, \"ax\"\n.fill 5 << 20, 1, 0xcc\n.popsection");

/* It has no frame, so the frame pointer alone would skip its caller. */
FRAME void leaf(void) { SPIN(20000); }

FRAME void inner(int rounds) {
    SPIN(20000);
    while (rounds--) leaf();
    AFTER_CALL();
}

FRAME void outer(int ms) {
    FOR_CPU_MS(ms) inner(10);
}

int main(int argc, char **argv) {
    outer(atoi(argv[1]));
    AFTER_CALL();
}
