/* Calls functions of awkward shapes, known numbers of times. The first argument names the case. */
#include "workload.h"
#include <csetjmp>
#include <stdexcept>
#include <sys/wait.h>
#include <thread>

static inline __attribute__((always_inline)) long now_ns() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static volatile long sink;
static long spent_ns;
static jmp_buf landing;

extern "C" {
/* It keeps its own account of its time. */
FRAME void millisecond() {
    long began = now_ns(), now;
    while ((now = now_ns()) < began + 1000000) {}
    spent_ns += now - began;
}
FRAME void tail_caller() { millisecond(); }
FRAME int foreign_tail_caller(const char *text) { return puts(text); }

FRAME void recursive(int depth) {
    if (depth > 1) recursive(depth - 1);
    AFTER_CALL();
}

/* Its first instruction is the head of its loop. */
FRAME void loops_to_entry(long rounds) {
#ifdef __x86_64__
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
#else
    __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(rounds));
#endif
}

/* On x86-64 it begins with a lock prefix, which the kernel will not probe. */
FRAME void atomic_first(long *counter) { __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }

FRAME __attribute__((cold)) void rarely() { sink = 1; }
FRAME int with_cold_part(int number) {
    if (number % 4 == 0) {
        rarely();
        return sink + 3;
    }
    return number;
}

FRAME long with_switch(int number) {
    switch (number % 7) {
    case 0: return sink;
    case 1: return sink * 3;
    case 2: return sink + 11;
    case 3: return sink ^ 5;
    case 4: return sink - number;
    case 5: return sink << 2;
    default: return 0;
    }
}

FRAME void thrower(int number) {
    if (number % 4 == 0) throw std::runtime_error("thrown");
}
FRAME void thrown_through(int number) {
    thrower(number);
    AFTER_CALL();
}
FRAME int catcher(int number) {
    try {
        thrown_through(number);
    } catch (const std::exception &) {
        return 1;
    }
    return 0;
}
FRAME void jumper(int number) {
    if (number % 4 == 0) longjmp(landing, 1);
}
FRAME void never_called() { sink = 2; }

void (*choose())() { return never_called; }
void chosen_at_load() __attribute__((ifunc("choose")));
}

namespace shapes {
FRAME void overloaded(int) { sink = 3; }
FRAME void overloaded(double) { sink = 4; }
}

static void call_shapes() {
    long counter = 0;
    for (int round = 0; round < 100; round++) {
        recursive(100);
        loops_to_entry(20);
        atomic_first(&counter);
        with_cold_part(round);
        with_switch(round);
        shapes::overloaded(round);
        if (round % 2) shapes::overloaded(0.5);
    }
}

int main(int, char **arguments) {
    auto is = [&](const char *name) { return !strcmp(arguments[1], name); };
    if (arguments[2]) ready(), getchar();
    if (is("timed")) {
        for (int round = 0; round < 200; round++) tail_caller();
        printf("%ld\n", spent_ns);
    } else if (is("shapes")) {
        call_shapes();
        foreign_tail_caller("done");
    } else if (is("family")) {
        pid_t child = fork();
        std::thread other(call_shapes);
        call_shapes();
        other.join();
        if (child) wait(nullptr);
    } else if (is("throws")) {
        volatile int caught = 0;
        for (volatile int round = 0; round < 100; round = round + 1) {
            caught = caught + catcher(round);
            if (!setjmp(landing)) jumper(round);
        }
        printf("%d\n", caught);
    }
}
