/* Three named threads that are busy before anyone attaches. With an argument, the main one exits. */
#include "workload.h"

#include <pthread.h>

#define WORKER(name)                                \
    FRAME void *name(void *unused) {                \
        pthread_setname_np(pthread_self(), #name);  \
        BURN(60000);                                \
        return 0;                                   \
    }
WORKER(first)
WORKER(second)
WORKER(third)

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, 0, first, 0);
    pthread_create(&thread, 0, second, 0);
    pthread_create(&thread, 0, third, 0);
    ready();
    if (argc > 1) pthread_exit(0);
    pthread_join(thread, 0);
}
