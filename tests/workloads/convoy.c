/* Six threads behind one that sleeps with their lock, beside 24 idle ones. Usage: convoy CASE */
#include "workload.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>

enum { VICTIMS = 6, IDLERS = 24, NAP_US = 200000 };

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t index_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t *mutex = &table_lock;
static sem_t tickets;
static const char *chosen;

static int is(const char *name) { return strcmp(chosen, name) == 0; }

struct thread {
    pthread_t handle;
    _Atomic int tid;
};

/* The file says "running" until the thread has left the CPU for good. */
FRAME void start_and_let_sleep(struct thread *thread, void *(*work)(void *)) {
    if (pthread_create(&thread->handle, NULL, work, thread)) exit(1);
    for (char text[64];; usleep(500)) {
        snprintf(text, sizeof text, "/proc/self/task/%d/syscall", thread->tid);
        int file = open(text, O_RDONLY);
        if (file < 0) continue;
        memset(text, 0, sizeof text);
        if (read(file, text, 16) < 0 || close(file)) exit(1);
        if (atoi(text) == SYS_futex) return;
    }
}

FRAME void *idler(void *self) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&own);
    ((struct thread *)self)->tid = syscall(SYS_gettid);
    for (;;) pthread_cond_wait(&never, &own);
}

FRAME void *victim(void *self) {
    static _Atomic int number;
    struct timespec far = {time(NULL) + 1000, 0};
    ((struct thread *)self)->tid = syscall(SYS_gettid);
    if (is("semaphore")) {
        sem_wait(&tickets);
        sem_post(&tickets);
    } else if (is("rwlock")) {
        number++ % 2 ? pthread_rwlock_rdlock(&index_lock) : pthread_rwlock_wrlock(&index_lock);
        pthread_rwlock_unlock(&index_lock);
    } else {
        is("timed") ? pthread_mutex_timedlock(mutex, &far) : pthread_mutex_lock(mutex);
        pthread_mutex_unlock(mutex);
    }
    return NULL;
}

static pthread_cond_t turn = PTHREAD_COND_INITIALIZER;
FRAME void *signalled(void *self) {
    pthread_mutex_lock(mutex);
    ((struct thread *)self)->tid = syscall(SYS_gettid);
    pthread_cond_wait(&turn, mutex);
    pthread_mutex_unlock(mutex);
    return NULL;
}

static struct thread victims[VICTIMS], idlers[IDLERS];

FRAME void *sleeper(void *unused) {
    is("rwlock") ? pthread_rwlock_wrlock(&index_lock) : pthread_mutex_lock(mutex);
    if (is("signalled")) pthread_cond_broadcast(&turn);
    else for (int at = 0; at < VICTIMS; at++) start_and_let_sleep(&victims[at], victim);
    if (is("stuck")) {
        ready();
        pause();
    }
    usleep(NAP_US);
    is("rwlock") ? pthread_rwlock_unlock(&index_lock) : pthread_mutex_unlock(mutex);
    sem_post(&tickets);
    return NULL;
}

int main(int argc, char **argv) {
    chosen = argv[1];
    sem_init(&tickets, 0, 0);
    if (is("heap") || is("inheriting") || is("shared")) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        if (is("inheriting")) pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
        if (is("shared")) pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        if (is("heap")) printf("%p", (void *)(mutex = malloc(sizeof *mutex)));
        pthread_mutex_init(mutex, &kind);
    }
    for (int at = 0; at < IDLERS; at++) start_and_let_sleep(&idlers[at], idler);
    for (int at = 0; at < VICTIMS && is("signalled"); at++) start_and_let_sleep(&victims[at], signalled);
    pthread_t thread;
    pthread_create(&thread, NULL, sleeper, NULL);
    pthread_join(thread, NULL);
    for (int at = 0; at < VICTIMS; at++) pthread_join(victims[at].handle, NULL);
    return 0;
}
