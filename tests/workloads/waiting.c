/* Known amounts of waiting. Usage: waiting CASE [ROUNDS]. Prints its own measurements, in µs. */
#include "workload.h"

#include <pthread.h>
#include <signal.h>

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

FRAME void works(void) { BURN(10); }
FRAME void sleeps(void) { usleep(30000); AFTER_CALL(); }
FRAME void in_turn(int rounds) {
    long working = 0, sleeping = 0;
    while (rounds--) {
        long start = now_us();
        works();
        long middle = now_us();
        sleeps();
        working += middle - start;
        sleeping += now_us() - middle;
    }
    printf("%ld %ld\n", working, sleeping);
}

FRAME void *dozes(void *unused) { pause(); return 0; }
/* Its frame is found by the frame pointer, which /proc does not give. */
FRAME void asleep(int size) {
    char room[size + 1];
    pthread_t thread;
    pthread_create(&thread, 0, dozes, 0);
    ready();
    if (read(0, room, 1) < 0) exit(1);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
FRAME void *waiter(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return 0;
}
FRAME void contended(void) {
    pthread_t threads[3];
    pthread_mutex_lock(&mutex);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], 0, waiter, 0);
    usleep(500000);
    pthread_mutex_unlock(&mutex);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
}

static int there[2], back[2];
FRAME void *echo(void *unused) {
    char byte;
    while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1) {}
    return 0;
}
FRAME void ping(int rounds) {
    char byte = 0;
    while (rounds-- && write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1) {}
}
/* Bursts of switches, with a rare long sleep that sampling the switches would miss. The first is
   brief: until the kernel has its tables, a few milliseconds of them fill the ring with stacks. */
FRAME void ping_pong(int rounds) {
    pthread_t thread;
    if (pipe(there) || pipe(back) || pthread_create(&thread, 0, echo, 0)) exit(1);
    long start = now_us(), sleeping = 0;
    for (int burst = 0; burst < 4; burst++) {
        ping(burst ? rounds / 3 : 4);
        sleeping -= now_us();
        sleeps();
        sleeping += now_us();
    }
    printf("%ld %ld %.0f\n", now_us() - start, sleeping, cpu_ms() * 1000);
}

/* Each is so far from the rest that the kernel has no table for it until it has been sampled. */
#define FAR FRAME __attribute__((aligned(1 << 17)))
FAR void naps_often(void) { for (int i = 0; i < 3000; i++) usleep(1); }
FAR void naps_once(void) { usleep(1000000); AFTER_CALL(); }
/* Pauses its parent, the profiler, until the ring has no room for stacks. */
FAR void behind_its_back(void) {
    for (int i = 0; i < 20; i++) sleeps();
    kill(getppid(), SIGSTOP);
    long start = now_us();
    naps_often();
    long middle = now_us();
    naps_once();
    printf("%ld %ld\n", middle - start, now_us() - middle);
    kill(getppid(), SIGCONT);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "in_turn")) in_turn(atoi(argv[2]));
    if (!strcmp(argv[1], "asleep")) asleep(argc);
    if (!strcmp(argv[1], "contended")) contended();
    if (!strcmp(argv[1], "behind_its_back")) behind_its_back();
    if (!strcmp(argv[1], "ping_pong")) ping_pong(atoi(argv[2]));
    AFTER_CALL();
}
