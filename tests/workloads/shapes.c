/* Stacks of known shapes, for the guests, where there is no compiler: shapes SHAPE CPU_MS */
#include "workload.h"

#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>

static double ms;

/* It has no frame, so on arm64 only the link register knows its caller. */
FRAME void leaf(void) { SPIN(400000); }

FRAME void middle(void) { FOR_CPU_MS(ms) leaf(); }

FRAME void chain(void) {
    middle();
    AFTER_CALL();
}

FRAME void system_call(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    FOR_CPU_MS(ms) if (read(zeros, buffer, sizeof buffer) < 0) exit(1);
}

static volatile sig_atomic_t handled;

FRAME void handler(int signal) {
    middle();
    handled = 1;
}

/* The signal comes while this frameless function runs. */
FRAME void interrupted(void) {
    while (!handled) continue;
}

FRAME void await_signal(int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigaction(SIGVTALRM, &action, NULL);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGVTALRM};
    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 10000000}, NULL);
    interrupted();
    AFTER_CALL();
}

FRAME void signal_on_own_stack(void) { await_signal(0); }

FRAME void signal_on_alternate_stack(void) {
    size_t size = 1 << 16;
    sigaltstack(&(stack_t){.ss_sp = malloc(size), .ss_size = size}, NULL);
    await_signal(SA_ONSTACK);
}

FRAME void vdso(void) {
    struct timespec now;
    FOR_CPU_MS(ms) for (int round = 0; round < 5000; round++) {
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        clock_getres(CLOCK_MONOTONIC, &now);
    }
}

FRAME void plt(void) {
    FOR_CPU_MS(ms) for (int round = 0; round < 20000; round++) {
        pthread_testcancel();
    }
}

FRAME void descend(int depth) {
    if (depth > 1) descend(depth - 1);
    else middle();
    AFTER_CALL();
}

FRAME void recursion(void) { descend(1000); }

FRAME void realigned(void) {
    _Alignas(128) volatile char aligned[128];
    volatile char *sized = alloca((size_t)ms);
    sized[0] = aligned[0] = 0;
    middle();
    sized[0] = aligned[0];
}

FRAME void *worker(void *unused) {
    ready();
    middle();
    return NULL;
}

FRAME void thread(void) {
    pthread_t id;
    pthread_create(&id, NULL, worker, NULL);
    pthread_join(id, NULL);
}

/* The kernel frees closed files later, at the end of an interrupt. */
FRAME void interrupts(void) {
    FOR_CPU_MS(ms) {
        for (int round = 0; round < 100; round++) close(open("/", O_RDONLY));
        leaf();
    }
}

FRAME void sleeps(void) {
    for (int round = 0; round < ms / 50; round++) usleep(50000);
}

FRAME void faults(void) {
    for (int round = 0; round < ms; round++) {
        volatile char *fresh = sbrk(getpagesize());
        fresh[getpagesize() - 1] = 1;
    }
}

FRAME void counted(void) { getppid(); AFTER_CALL(); }

FRAME void calls(void) {
    for (int round = 0; round < ms; round++) counted();
}

#define SHAPE(name) {#name, name}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } shapes[] = {
        SHAPE(chain), SHAPE(system_call), SHAPE(signal_on_own_stack),
        SHAPE(signal_on_alternate_stack), SHAPE(vdso), SHAPE(plt), SHAPE(recursion),
        SHAPE(realigned), SHAPE(thread), SHAPE(interrupts), SHAPE(sleeps), SHAPE(faults),
        SHAPE(calls),
    };
    for (size_t at = 0; argc == 3 && at < sizeof shapes / sizeof *shapes; at++) {
        if (strcmp(argv[1], shapes[at].name) == 0) {
            ms = atof(argv[2]);
            shapes[at].run();
            return 0;
        }
    }
    return 2;
}
