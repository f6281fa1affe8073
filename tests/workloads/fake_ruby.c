// Passes for a Ruby with no shared library, and spins with a VM stack of an impossible size. Link
// it with -rdynamic.
#include <stdint.h>
#include <stdio.h>

#ifndef VERSION
#define VERSION "3.3.0"
#endif

const char ruby_version[16] = VERSION;
__thread uintptr_t *current_context;
struct {
    volatile uint32_t count;
    void *table;
    void *volatile names;
} symbols;
static uintptr_t context[8];
static volatile int spins = 1;

uintptr_t rb_thread_current(void) { return current_context[6]; }

void *rb_id2str(uint32_t id) { return id <= symbols.count ? symbols.names : NULL; }

__attribute__((noinline)) void rb_vm_exec(void) {
    while (spins) {}
}

int main(void) {
    context[0] = context[2] = (uintptr_t)context;
    context[1] = UINTPTR_MAX / 16;
    current_context = context;
    puts("ready");
    fflush(stdout);
    rb_vm_exec();
    return 0;
}
