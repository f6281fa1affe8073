/* Works in `early`, sleeps in `pauses`, works in `late`, and then naps very often. Prints the times
 * of day, in µs, between which it paused, and between which it napped. */
#include "workload.h"

#include <sys/prctl.h>

#define NAPS 2000

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

FRAME void early(void) { BURN(100); }
FRAME void pauses(void) { usleep(1200000); AFTER_CALL(); }
FRAME void late(void) { BURN(100); }
FRAME void naps(void) { usleep(30); AFTER_CALL(); }

int main(void) {
    early();
    long before = now_us();
    pauses();
    long after = now_us();
    late();
    prctl(PR_SET_TIMERSLACK, 1);
    long napping = now_us();
    for (int i = 0; i < NAPS; i++) naps();
    printf("%ld %ld %ld %ld\n", before, after, napping, now_us());
}
