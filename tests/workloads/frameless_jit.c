/* Generated code that keeps no frame pointer, called from code that does. Build it with frame
   pointers: following the one in the register would then skip `calls_generated`. */
#include "workload.h"

#include <sys/mman.h>

/* 1: dec %rdi; jnz 1b; ret */
static const unsigned char LOOP[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};

FRAME void calls_generated(void (*loop)(long)) { FOR_CPU_MS(300) loop(2000000); }

int main(void) {
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    calls_generated((void (*)(long))memcpy(code, LOOP, sizeof LOOP));
    AFTER_CALL();
}
