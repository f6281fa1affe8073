/* Loads DIR/0.so, DIR/1.so and so on, which are copies of this file built with -DLIBRARY.
   Usage: libraries DIR COUNT deep MS               calls each in turn, under 500 frames of 1 KB
          libraries DIR COUNT WORKERS COMMAND...    forks workers, the last one busy, and execs */
#include "workload.h"

#ifdef LIBRARY
FRAME void in_library(void) { SPIN(200000); }
#else
#include <dlfcn.h>
#include <signal.h>
#include <sys/prctl.h>

static void (*functions[4096])(void);
static int count;

FRAME void in_turn(int ms) {
    int next = 0;
    FOR_CPU_MS(ms) functions[next++ % count]();
}

FRAME void descend(int depth, int ms) {
    volatile char locals[1024];
    locals[0] = 0;
    depth ? descend(depth - 1, ms) : in_turn(ms);
    locals[0]++;
}

int main(int argc, char **argv) {
    if (argc < 5 || (count = atoi(argv[2])) > 4096) return 2;
    for (int i = 0; i < count; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%d.so", argv[1], i);
        void *library = dlopen(path, RTLD_NOW);
        if (!library) return 1;
        functions[i] = dlsym(library, "in_library");
    }
    if (!strcmp(argv[3], "deep")) {
        descend(500, atoi(argv[4]));
        _exit(0);
    }
    for (int left = atoi(argv[3]); left; left--) {
        if (fork()) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (left == 1) in_turn(600000);
        pause();
    }
    execvp(argv[4], argv + 4);
    return 1;
}
#endif
