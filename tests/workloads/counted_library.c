/* With -DLIBRARY, a library. Otherwise a program that calls it 300 times, on a second thread too. */
#include "workload.h"

#ifdef LIBRARY
int in_library(int number) { return number + 1; }
#else
#include <pthread.h>

int in_library(int);

static void *call_library(void *unused) {
    for (int number = 0; number < 150;) number = in_library(number);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t other;
    if (count > 1) ready(), getchar();
    pthread_create(&other, NULL, call_library, NULL);
    call_library(arguments);
    return pthread_join(other, NULL);
}
#endif
