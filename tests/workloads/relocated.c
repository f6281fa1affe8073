/* Code that is no longer where, or what, the loader mapped.
   Usage: relocated copy|copy_by_mremap MILLISECONDS, or relocated move MILLISECONDS FILE FILE */
#include "workload.h"

#include <dlfcn.h>
#include <stdint.h>
#include <sys/mman.h>

#define CODE (PROT_READ | PROT_EXEC)
#define FRESH(at, size, flags) mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (flags), -1, 0)
#define PAGE 65536

/* Two functions with a page to themselves, whatever the size of a page is. */
extern char __start_hot[];
FRAME __attribute__((section("hot"), aligned(PAGE))) void leaf(void) { SPIN(1000000); }
FRAME __attribute__((section("hot"))) void outer(void) {
    leaf();
    AFTER_CALL();
}
FRAME __attribute__((section("hot"), aligned(PAGE))) void end_of_page(void) {}

static void copy(int by_mremap) {
    char *spare = memcpy(FRESH(0, PAGE, 0), __start_hot, PAGE);
    char *new = by_mremap ? spare : memcpy(FRESH(__start_hot, PAGE, MAP_FIXED), spare, PAGE);
    __builtin___clear_cache(new, new + PAGE);
    if (mprotect(new, PAGE, CODE)) abort();
    if (by_mremap && mremap(spare, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, __start_hot) == MAP_FAILED) abort();
}

#ifdef NAME
/* As a library, it has one function, which needs nothing outside its page. */
FRAME __attribute__((section("movable"), aligned(PAGE))) void NAME(void) { SPIN(1000000); }
FRAME __attribute__((section("movable"), aligned(PAGE))) void end_of_movable(void) {}
#endif

FRAME static void before(void (*function)(void), double ms) { FOR_CPU_MS(ms) function(); }
FRAME static void after(void (*function)(void), double ms) { FOR_CPU_MS(ms) function(); }

int main(int argc, char **argv) {
    double ms = atof(argv[2]);
    if (argc == 5) {
        void *alpha = dlsym(dlopen(argv[3], RTLD_NOW), "alpha"), *omega = dlsym(dlopen(argv[4], RTLD_NOW), "omega");
        before(alpha, ms);
        if (mremap(omega, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, alpha) == MAP_FAILED) abort();
        after(alpha, 3 * ms);
        return 0;
    }
    copy(strcmp(argv[1], "copy"));
    ready();
    after(outer, ms);
    return 0;
}
