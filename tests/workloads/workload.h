/* What the workloads share. They measure themselves in CPU time, so a busy machine changes nothing. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A function that keeps its own frame and name: never inlined, cloned or merged. */
#define FRAME __attribute__((noipa))
/* Put after a call, so that it is not a tail call. */
#define AFTER_CALL() __asm__ volatile("" ::: "memory")

static inline __attribute__((always_inline)) double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* Counts down in the calling function, which stays a leaf. */
#define SPIN(rounds) \
    for (unsigned long spin_ = (rounds); spin_; spin_--) __asm__ volatile("" : "+r"(spin_))

/* Repeats the statement that follows for this much of the thread's CPU time. */
#define FOR_CPU_MS(ms) for (double end_ = cpu_ms() + (ms); cpu_ms() < end_;)

/* Uses this much CPU time in the calling function. */
#define BURN(ms) FOR_CPU_MS(ms) SPIN(400000)

/* Tells a test that waits for the first line of output to go on. */
static inline void ready(void) {
    puts("ready");
    fflush(stdout);
}
