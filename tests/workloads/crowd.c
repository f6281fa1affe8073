/* Many tasks that each use 2 ms of CPU time. Threads and live processes all exist at once.
   Usage: crowd threads|live|short COUNT */
#include "workload.h"

#include <pthread.h>
#include <sys/wait.h>

static int gate[2];

FRAME void *work(void *unused) {
    char byte;
    if (read(gate[0], &byte, 1) == 0) BURN(2);
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        BURN(2);
        return 0;
    }
    int count = atoi(argv[2]), threads = !strcmp(argv[1], "threads");
    pthread_t *ids = calloc(count, sizeof *ids);
    if (pipe(gate)) return 1;
    for (int i = 0; i < count; i++) {
        if (threads) {
            if (pthread_create(&ids[i], 0, work, 0)) return 1;
        } else if (!strcmp(argv[1], "live")) {
            if (fork() == 0) return close(gate[1]) || work(0);
        } else {
            if (fork() == 0) return execl(argv[0], argv[0], NULL);
            wait(0);
        }
    }
    close(gate[1]);
    for (int i = 0; i < count; i++) threads ? pthread_join(ids[i], 0) : wait(0);
}
