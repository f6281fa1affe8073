/* Allocations whose sizes and fates are known. Run it as `heap SCENE [wait]`. With `wait` it says that
 * it is ready and waits for a line, both before the scene and after it. */
#include "workload.h"
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/time.h>
#include <sys/wait.h>

#define REQUIRE(condition) \
    if (!(condition)) fprintf(stderr, "failed: %s\n", #condition), exit(1)

/* Keeps the compiler from dropping an allocation, or knowing a size. */
FRAME static void *used(void *block) { return block; }
FRAME static size_t opaque(size_t size) { return size; }

#define SITE(name, call) \
    FRAME static void *name(void *old) { \
        (void)old; \
        void *block = used(call); \
        AFTER_CALL(); \
        return block; \
    }

SITE(by_malloc, malloc(101))
SITE(by_calloc, calloc(3, 34))
SITE(by_fresh_realloc, realloc(old, 103))
SITE(by_memalign, memalign(64, 104))
SITE(by_aligned_alloc, aligned_alloc(64, 128))
SITE(by_posix_memalign, posix_memalign(&old, 64, 106) ? NULL : old)
SITE(by_valloc, valloc(107))
SITE(by_reallocarray, reallocarray(old, 4, 27))
SITE(by_strdup, strdup(used("eight by")))
SITE(before_growth, malloc(10))
SITE(by_growth, realloc(old, 500000))
SITE(before_failure, malloc(20))
SITE(by_failure, realloc(old, opaque(PTRDIFF_MAX)))
SITE(for_another_thread, malloc(30))
SITE(in_a_thread, malloc(40))

static void *swap_blocks(void *block) {
    free(block);
    return used(in_a_thread(NULL));
}

/* Each function is called twice, and one of its blocks is freed. */
FRAME static void family(int with_thread) {
    void *(*sites[])(void *) = {by_malloc,         by_calloc, by_fresh_realloc, by_memalign, by_aligned_alloc,
                                by_posix_memalign, by_valloc, by_reallocarray,  by_strdup};
    for (size_t index = 0; index < sizeof sites / sizeof *sites; index++) {
        free(sites[index](NULL));
        /* Only now: glibc's first malloc sets errno if the machine has no entropy yet. */
        errno = EDOM;
        REQUIRE(sites[index](NULL) && errno == EDOM);
    }
    REQUIRE(by_growth(before_growth(NULL)));
    REQUIRE(!by_failure(before_failure(NULL)));
    if (!with_thread) return;
    pthread_t thread;
    REQUIRE(!pthread_create(&thread, NULL, swap_blocks, for_another_thread(NULL)));
    REQUIRE(!pthread_join(thread, NULL));
}

SITE(before_fork, malloc(1000))
SITE(in_the_child, malloc(200))
SITE(before_exec, malloc(30))
SITE(after_exec, malloc(4))

/* Two children free their copies of a block. One then exits, and the other calls exec. */
FRAME static void processes(char *program) {
    void *inherited = before_fork(NULL);
    for (int child = 0; child < 2; child++) {
        if (!fork()) {
            free(inherited);
            if (child == 0) _exit(!in_the_child(NULL));
            before_exec(NULL);
            execl(program, program, "after_exec", NULL);
        }
        int status;
        REQUIRE(wait(&status) > 0 && status == 0);
    }
}

SITE(small, malloc(24))
SITE(medium, malloc(1000))
SITE(large, malloc(33536))
SITE(leak, malloc(200))

/* A round allocates 65,536 bytes, in step with any sampler that counts to its usual distance. */
FRAME static void churn(long rounds) {
    for (long round = 0; round < rounds; round++) {
        for (int step = 0; step < 32; step++) free(medium(NULL));
        free(large(NULL));
    }
}

FRAME static void leak_amid_churn(void) {
    for (int request = 0; request < 6000; request++) {
        for (int step = 0; step < 100; step++) free(small(NULL));
        free(medium(NULL));
        leak(NULL);
    }
}

/* Children that each allocate far less than the distance between samples. */
FRAME static void brood(void) {
    for (int child = 0; child < 200; child++) {
        if (!fork()) _exit(!medium(NULL));
        REQUIRE(wait(NULL) > 0);
    }
}

/* One stack has blocks that are always counted, and blocks that seldom are. */
FRAME static void mixture(void) {
    for (int step = 0; step < 40000; step++) {
        void *volatile block = malloc(step % 200 ? 32 : 100000);
        free(block);
    }
}

SITE(at_the_peak, malloc(3000000))
SITE(after_the_peak, malloc(1000000))

FRAME static void peak(void) {
    void *block = at_the_peak(NULL);
    BURN(20);
    free(block);
    after_the_peak(NULL);
    BURN(20);
}

static volatile sig_atomic_t signals;

static void on_signal(int number) { signals += number == SIGPROF; }

FRAME static void signalled(void) {
    signal(SIGPROF, on_signal);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    while (signals < 10) free(small(NULL));
}

static void pause_for_a_line(void) {
    char byte;
    REQUIRE(write(1, "ready\n", 6) == 6 && read(0, &byte, 1) == 1);
}

int main(int count, char **words) {
    const char *scene = words[1];
    if (count > 2) pause_for_a_line();
    if (!strcmp(scene, "family")) family(1);
    /* Under an emulator, threaded targets of uprobes often crash. */
    if (!strcmp(scene, "unthreaded")) family(0);
    if (!strcmp(scene, "processes")) processes(words[0]);
    if (!strcmp(scene, "after_exec")) after_exec(NULL);
    if (!strcmp(scene, "churn")) churn(300);
    if (!strcmp(scene, "leak")) leak_amid_churn();
    if (!strcmp(scene, "brood")) brood();
    if (!strcmp(scene, "mixture")) mixture();
    if (!strcmp(scene, "peak")) peak();
    if (!strcmp(scene, "signalled")) signalled();
    if (!strcmp(scene, "forever"))
        for (;;) free(small(NULL));
    if (count > 2) pause_for_a_line();
}
