/* Calls, page faults and instructions in known numbers. The first argument names the case. */
#include "workload.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <sys/mman.h>

static volatile int sink;
static jmp_buf landing;

FRAME void leaf(void) { sink++; }
FRAME void twice(void) { leaf(), leaf(); AFTER_CALL(); }
FRAME void jumps_to_leaf(void) { sink++, leaf(); }
FRAME void recursive(int depth) {
    depth ? recursive(depth - 1) : twice();
    AFTER_CALL();
}
FRAME int compare(const void *one, const void *other) { return *(int *)one - *(int *)other; }

FRAME void graph(void) {
    void (*volatile through[])(void) = {leaf, twice};
    int numbers[] = {3, 1, 2, 5, 4};
    for (int round = 0; round < 30; round++) {
        through[round % 3 == 0]();
        recursive(round % 4);
        jumps_to_leaf();
    }
    qsort(numbers, 5, sizeof *numbers, compare);
}

/* Faults in exactly this many pages. */
static inline __attribute__((always_inline)) void touch(int pages) {
    long size = sysconf(_SC_PAGESIZE);
    char *memory = mmap(0, pages * size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * size, MADV_NOHUGEPAGE);
    for (int page = 0; page < pages; page++) ((volatile char *)memory)[page * size] = 1;
    munmap(memory, pages * size);
}

static cpu_set_t allowed;

/* Moves to another CPU, if there is one, and lets other threads run. */
FRAME void move(void) {
    cpu_set_t others = allowed;
    CPU_CLR(sched_getcpu(), &others);
    sched_setaffinity(0, sizeof others, &others);
    usleep(100);
}

FRAME void faults_100(void) { touch(50), move(), touch(50); AFTER_CALL(); }
FRAME void faults_40_then_jumps(void) { touch(40), faults_100(); }
FRAME void abandoned(void) { faults_100(), longjmp(landing, 1); }
FRAME void faults_200(void) {
    touch(100), faults_100(), move(), faults_40_then_jumps(), touch(100); AFTER_CALL();
}
FRAME void catches(void) {
    if (!setjmp(landing)) abandoned();
    touch(300); AFTER_CALL();
}

static void *fault(void *unused) {
    for (int round = 0; round < 10; round++) faults_200(), touch(77);
    return unused;
}

/* Runs two instructions in each round. */
FRAME void count_down(long rounds) {
#ifdef __x86_64__
    __asm__ volatile("add $0, %0; 1: dec %0; jnz 1b" : "+r"(rounds));
#else
    __asm__ volatile("add %0, %0, 0; 1: subs %0, %0, 1; b.ne 1b" : "+r"(rounds));
#endif
}

int main(int count, char **arguments) {
    const char *name = arguments[1];
    sched_getaffinity(0, sizeof allowed, &allowed);
    if (!strcmp(name, "graph")) {
        graph();
    } else if (!strcmp(name, "faults")) {
        pthread_t others[3];
        int threads = count > 2 ? atoi(arguments[2]) : 1;
        /* What only happens once: binding symbols, and the kernel's page for stepping. */
        leaf(), touch(1), move();
        for (int other = 1; other < threads; other++) pthread_create(&others[other - 1], 0, fault, 0);
        fault(0);
        for (int other = 1; other < threads; other++) pthread_join(others[other - 1], 0);
        for (int round = 0; round < 10; round++) catches();
    } else if (!strcmp(name, "instructions")) {
        for (int round = 0; round < 50; round++) count_down(50000), usleep(100);
    } else if (!strcmp(name, "kernel")) {
        for (int round = 0; round < 40; round++) {
            int ends[2];
            if (pipe(ends) || write(ends[1], "ab", 2) < 0) return 1;
            for (char byte, left = 2; left; left--) sink = read(ends[0], &byte, 1);
            close(ends[0]), close(ends[1]);
            if (round % 4 == 0) usleep(20000);
        }
    } else if (!strcmp(name, "until")) {
        /* Calls as fast as it can, until the file is there. */
        ready();
        while (access(arguments[2], F_OK)) graph();
    }
}
