// Passes for PHP, and spins with a list of frames that is a cycle. Link it with -rdynamic.
#include <stdio.h>

#ifndef VERSION
#define VERSION "8.2.0"
#endif

void *executor_globals[128];
static void *frame[8];
static volatile int spins = 1;

__attribute__((noinline)) void execute_ex(void) {
    while (spins) {}
}

int main(void) {
    frame[48 / 8] = frame;
    executor_globals[488 / 8] = frame;
    puts("X-Powered-By: PHP/" VERSION);
    fflush(stdout);
    execute_ex();
    return 0;
}
