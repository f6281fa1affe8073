/* Causes known numbers of events. Each argument is a step; N is a number.
 *   faults=N  touches N fresh pages      calls=N  N getppid, and N/10 close that fail
 *   sleeps=N  N sleeps of 1 ms           burn=N   N ms of CPU time in user mode
 *   fork      the steps that follow run in a child too
 *   wait      says that it is ready, and waits for a line of input */
#include "workload.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

FRAME void touch_pages(long pages) {
    long size = sysconf(_SC_PAGESIZE);
    volatile char *memory =
        mmap(NULL, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, pages * size, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++) memory[page * size] = 1;
}

FRAME void make_calls(long calls) {
    for (long call = 0; call < calls; call++) {
        syscall(SYS_getppid);
        if (call % 10 == 0) close(-1);
    }
}

/* The kernel shares CPU time between the modes by the ticks that it saw, and on a crowded machine
   a process can miss most of those. So this goes by the kernel's own figure. */
static double user_ms(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_utime.tv_sec * 1e3 + usage.ru_utime.tv_usec / 1e3;
}

FRAME void burn(long ms) {
    for (double end = user_ms() + ms; user_ms() < end;) SPIN(400000);
}

int main(int count, char **steps) {
    for (int index = 1; index < count; index++) {
        const char *step = steps[index];
        long number;
        if (sscanf(step, "faults=%ld", &number) == 1) touch_pages(number);
        else if (sscanf(step, "calls=%ld", &number) == 1) make_calls(number);
        else if (sscanf(step, "burn=%ld", &number) == 1) burn(number);
        else if (sscanf(step, "sleeps=%ld", &number) == 1) while (number--) usleep(1000);
        else if (!strcmp(step, "fork")) fork();
        else if (!strcmp(step, "wait")) ready(), getchar();
        else return 2;
    }
    while (wait(NULL) > 0) {}
    return 0;
}
