/* Calls through stubs that keep no frame pointer, laid out as `python -X perf` lays out its own. */
#include "workload.h"

#include <sys/mman.h>

/* sub $8, %rsp; call *%rcx; add $8, %rsp; ret */
static const unsigned char STUB[] = {0x48, 0x83, 0xec, 8, 0xff, 0xd1, 0x48, 0x83, 0xc4, 8, 0xc3};
typedef void Stub(long, long, long, void (*)(void));
static char *arena;

FRAME void nothing(void) {}
FRAME void inner(void) {
    FOR_CPU_MS(800) for (int i = 0; i < 100000; i++) ((Stub *)(arena + 16))(0, 0, 0, nothing);
}
FRAME void outer(void) {
    ((Stub *)arena)(0, 0, 0, inner);
    AFTER_CALL();
}

int main(void) {
    arena = mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int at = 0; at < 1 << 16; at += 16) memcpy(arena + at, STUB, sizeof STUB);
    if (mprotect(arena, 1 << 16, PROT_READ | PROT_EXEC)) return 1;
    outer();
    AFTER_CALL();
}
