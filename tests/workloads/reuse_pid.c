/* Runs two programs in turn under one PID. Needs a PID namespace of its own.
   Usage: reuse_pid FIRST SECOND MILLISECONDS */
#include "workload.h"

#include <sys/wait.h>

int main(int argc, char **argv) {
    for (int round = 0; round < 10; round++) {
        FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
        if (!last || fputs("4999", last) < 0 || fclose(last)) return 1;
        if (fork() == 0) return execl(argv[1 + round % 2], "twin", argv[3], NULL);
        wait(0);
    }
}
