/* A program with an allocator of its own, which no preloaded library can replace. */
#include <stddef.h>

static _Alignas(16) char arena[1 << 20];
static size_t used;

__attribute__((noipa)) void *malloc(size_t size) {
    used += (size + 15) / 16 * 16;
    return arena + sizeof arena - used;
}

void free(void *block) { (void)block; }

int main(void) { return !malloc(100); }
