/* Loads two libraries in turn at one address. Usage: reload FIRST SECOND ROUNDS MILLISECONDS */
#include "workload.h"

#include <dlfcn.h>

static void *address;

static inline __attribute__((always_inline)) void visit(const char *path, double ms) {
    void *library = dlopen(path, RTLD_NOW);
    void (*run)(double) = (void (*)(double))dlsym(library, "run");
    Dl_info info;
    dladdr(run, &info);
    if (address && address != info.dli_fbase) exit(1);
    address = info.dli_fbase;
    run(ms);
    dlclose(library);
}

FRAME void with_first(const char *path, double ms) { visit(path, ms); AFTER_CALL(); }
FRAME void with_second(const char *path, double ms) { visit(path, ms); AFTER_CALL(); }

int main(int argc, char **argv) {
    for (int round = atoi(argv[3]); round; round--) {
        with_first(argv[1], atof(argv[4]));
        with_second(argv[2], atof(argv[4]));
    }
}
