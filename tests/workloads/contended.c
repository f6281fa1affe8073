/* Six threads that preempt one another on one CPU: contended functions|syscalls|forks ROUNDS */
#include "workload.h"

#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>

enum { THREADS = 6 };

static int rounds;

FRAME void called_thrice(void) { AFTER_CALL(); }

FRAME void called_once(void) { AFTER_CALL(); }

FRAME void *functions(void *unused) {
    for (int round = 0; round < rounds; round++) {
        for (int call = 0; call < 3; call++) called_thrice();
        called_once();
    }
    return NULL;
}

FRAME void *syscalls(void *unused) {
    for (int round = 0; round < rounds; round++) {
        getppid();
        if (fchdir(-1) == 0) exit(1);
    }
    return NULL;
}

FRAME void *forks(void *unused) {
    for (int round = 0; round < rounds; round++) {
        pid_t child = fork();
        if (child == 0) _exit(getppid() == 0);
        if (waitpid(child, NULL, 0) != child) exit(1);
    }
    return NULL;
}

/* Each of its wake-ups preempts whichever thread is running, wherever the kernel allows that. */
FRAME void *interrupt(void *unused) {
    for (;;) usleep(1000);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    void *(*work)(void *) = strcmp(argv[1], "functions") == 0  ? functions
                            : strcmp(argv[1], "syscalls") == 0 ? syscalls
                                                               : forks;
    rounds = atoi(argv[2]);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) != 0) return 1;

    pthread_t threads[THREADS], interrupter;
    pthread_create(&interrupter, NULL, interrupt, NULL);
    for (int at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, work, NULL);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    return 0;
}
