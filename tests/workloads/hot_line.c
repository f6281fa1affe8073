/* Three quarters of `work` are on one line and a quarter on another. Beside it are recursion, an
   inlined call, system calls and a second thread, so that a saved profile has some of everything. */
#include "workload.h"
#include <pthread.h>
#include <sys/syscall.h>

FRAME void work(void) {
    SPIN(600000); /* hot */
    SPIN(200000); /* warm */
}

static inline __attribute__((always_inline)) void folded_in(void) {
    SPIN(400000);
}

FRAME void descend(int depth) {
    if (depth > 0)
        descend(depth - 1); /* again */
    else
        FOR_CPU_MS(100) folded_in();
    AFTER_CALL();
}

FRAME void *ask_kernel(void *unused) {
    pthread_setname_np(pthread_self(), "asker 1");
    FOR_CPU_MS(100) syscall(SYS_getppid);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, ask_kernel, NULL);
    FOR_CPU_MS(500) work();
    descend(4);
    pthread_join(thread, NULL);
}
