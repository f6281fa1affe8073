/* Works in short pulses until it is killed, three parts in `hot` to one in `warm`. */
#include "workload.h"

FRAME void hot(void) { SPIN(200000); }

FRAME void warm(void) { SPIN(200000); }

FRAME void pulse(void) {
    FOR_CPU_MS(3) hot();
    FOR_CPU_MS(1) warm();
}

int main(void) {
    ready();
    for (;;) {
        pulse();
        usleep(20000);
    }
}
