/* Targets that are hard on the profiler itself, which must be the parent. Usage: unruly CASE */
#include "workload.h"

#include <signal.h>
#include <sys/mman.h>

FRAME void before(void) { BURN(100); }
FRAME void after(void) { BURN(400); }

/* Maps more code than the profiler's ring can tell of, while it is stopped. */
FRAME void flood(void) {
    before();
    kill(getppid(), SIGSTOP);
    void *at = 0;
    for (int i = 0; i < 40000; i++)
        at = mmap(at, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    kill(getppid(), SIGCONT);
    sleep(1);
    after();
    AFTER_CALL();
}

/* Recurses under a rule that needs all the registers, with 600 KB of unwind data before it. */
void long_winded(int depth);
__asm__(".text\n.type long_winded, @function\nlong_winded: .cfi_startproc\n"
        ".rept 300000\n.cfi_escape 0x2e, 0\n.endr\n"
        "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16\n"
        "mov %rsp, %rbx; .cfi_def_cfa_register %rbx\n"
        "dec %edi; jz 1f; call long_winded; jmp 2f\n"
        "1: call after\n"
        "2: pop %rbx; .cfi_def_cfa %rsp, 8; ret\n"
        ".cfi_endproc\n.size long_winded, . - long_winded\n");

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "flood")) flood();
    if (!strcmp(argv[1], "long_winded")) long_winded(200);
    AFTER_CALL();
}
