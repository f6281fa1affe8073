/* One of two programs or libraries with code at the same addresses, and different names and frames.
   Build with -DNAME=name -DPAD=bytes. Usage: twin MILLISECONDS [fork | PROGRAM ARGS...] */
#include "workload.h"

#include <sys/wait.h>

#define JOIN(a, b) a##b
#define NAMED(name, suffix) JOIN(name, suffix)

FRAME static void NAMED(NAME, _inner)(double ms) {
    volatile char pad[PAD] = {0};
    BURN(ms + pad[0]);
}
FRAME static void NAMED(NAME, _outer)(double ms) {
    NAMED(NAME, _inner)(ms);
    AFTER_CALL();
}
FRAME void run(double ms) {
    NAMED(NAME, _outer)(ms);
    AFTER_CALL();
}

FRAME static void in_child(double ms) {
    run(ms);
    _exit(0);
}

int main(int argc, char **argv) {
    run(atof(argv[1]));
    if (argc == 2) return printf("%.3f\n", cpu_ms()) < 0;
    if (strcmp(argv[2], "fork")) return execv(argv[2], argv + 2) < 0;
    if (fork() == 0) in_child(atof(argv[1]));
    wait(0);
}
