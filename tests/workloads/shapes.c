/* Stacks of known shapes, for the guests, where there is no compiler: shapes SHAPE CPU_MS */
#include "workload.h"

#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

static double ms;

/* A guest's clock runs on while its host is busy elsewhere, and no samples are taken then. So a
   long step counts as one period of the tests' sampling. */
static inline __attribute__((always_inline)) double step_ms(double *last) {
    double now = cpu_ms(), step = now - *last;
    *last = now;
    return step < 5 ? step : 5;
}

/* Repeats the statement that follows for the time that was asked for. */
#define WORK for (double last_ = cpu_ms(), left_ = ms; left_ > 0; left_ -= step_ms(&last_))

/* It has no frame, so on arm64 only the link register knows its caller. */
FRAME void leaf(void) { SPIN(400000); }

FRAME void middle(void) { WORK leaf(); }

FRAME void chain(void) {
    middle();
    AFTER_CALL();
}

FRAME void system_call(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    WORK if (read(zeros, buffer, sizeof buffer) < 0) exit(1);
}

static volatile sig_atomic_t waiting;

FRAME void handler(int signal) {
    if (waiting) middle();
    waiting = 0;
}

/* The signal that counts comes while this frameless function runs. */
FRAME void interrupted(void) {
    for (waiting = 1; waiting;) continue;
}

FRAME void await_signal(int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigaction(SIGVTALRM, &action, NULL);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGVTALRM};
    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    struct timespec period = {.tv_nsec = 10000000};
    timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL);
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
    WORK for (int round = 0; round < 5000; round++) {
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        clock_getres(CLOCK_MONOTONIC, &now);
    }
}

/* An emulator may never interrupt a stub. So the stubs' page is dropped, and each call faults there. */
FRAME __attribute__((aligned(4096))) void plt(void) {
    extern char __executable_start[];
    for (int round = 0; round < ms; round++) {
        madvise(__executable_start, (char *)plt - __executable_start, MADV_DONTNEED);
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

/* The worker is ready once the main thread waits for it, and works when it is given a line. */
FRAME void *cued_worker(void *unused) {
    usleep(100000);
    ready();
    getchar();
    middle();
    return NULL;
}

FRAME void thread_on_cue(void) {
    pthread_t id;
    pthread_create(&id, NULL, cued_worker, NULL);
    pthread_join(id, NULL);
}

/* The kernel frees closed sockets later, at the end of an interrupt. */
FRAME void interrupts(void) {
    WORK {
        for (int round = 0; round < 100; round++) close(socket(AF_UNIX, SOCK_DGRAM, 0));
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

/* Maps copies of its own ELF header, which it leaves in the current folder. */
FRAME void many_files(void) {
    extern const char __ehdr_start[];
    for (long round = 0; round < ms; round++) {
        char name[32], *at = (char *)(1L << 36) + (round << 16);
        sprintf(name, "%ld", round);
        int file = open(name, O_RDWR | O_CREAT, 0700);
        if (write(file, __ehdr_start, 1024) < 0) exit(1);
        if (mmap(at, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) != at) exit(1);
        munmap(at, 1);
        close(file);
    }
    chain();
    AFTER_CALL();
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
        SHAPE(calls), SHAPE(many_files), SHAPE(thread_on_cue),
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
