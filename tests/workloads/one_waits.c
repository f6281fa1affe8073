/* Two threads work, while a third waits for a lock that the main one holds as it sleeps. */
#include "workload.h"

#include <pthread.h>

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;

FRAME void *works(void *name) {
    pthread_setname_np(pthread_self(), name);
    BURN(60);
    return 0;
}

FRAME void append_to_ledger(void) {
    pthread_mutex_lock(&ledger);
    pthread_mutex_unlock(&ledger);
}

FRAME void *writes(void *name) {
    pthread_setname_np(pthread_self(), name);
    append_to_ledger();
    BURN(20);
    return 0;
}

int main(void) {
    pthread_t parser, indexer, writer;
    pthread_mutex_lock(&ledger);
    pthread_create(&writer, 0, writes, "writer");
    pthread_create(&parser, 0, works, "parser");
    pthread_create(&indexer, 0, works, "indexer");
    pthread_join(parser, 0);
    pthread_join(indexer, 0);
    usleep(400000);
    pthread_mutex_unlock(&ledger);
    pthread_join(writer, 0);
}
