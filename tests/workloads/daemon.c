/* A server with a grandchild that retitles itself, and works for argv[2] milliseconds of CPU time.
 * As `serve`, all three run before a line of input starts the work, and the first then waits for the
 * end of input. As `detach`, the first two exit at once. Run it with a long last argument: the title
 * is written over the arguments. */
#include <sys/wait.h>

#include "workload.h"

FRAME void step(void) { SPIN(400000); }

FRAME void work(int ms) {
    FOR_CPU_MS(ms) step();
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    int detaches = strcmp(argv[1], "detach") == 0, ms = atoi(argv[2]);
    if (fork()) {
        if (detaches) return 7;
        wait(NULL);
        return 0;
    }
    if (fork()) {
        if (!detaches) wait(NULL);
        return 0;
    }
    size_t room = strchr(argv[argc - 1], 0) - argv[0];
    strncpy(argv[0], "daemon: writer", room);
    if (detaches) {
        work(ms);
        return 0;
    }
    ready();
    while (getchar() == '\n') {
        work(ms);
        ready();
    }
    return 0;
}
