/* Assembly that gives up its stack pointer, with unwind data and without.
   Usage: switching CASE MILLISECONDS */
#include "workload.h"

#define FUNCTION(name, code) \
    __asm__(".text\n.p2align 4\n.type " #name ",%function\n" #name ":\n" code "\n.size " #name ",.-" #name)

/* These three have no unwind data. The first two count down on a stack that they have aligned. */
void parked(long rounds), long_parked(long rounds), parked_caller(void (*function)(void));
/* These call a function on another stack. Their unwind data finds the old one in a register, in a
   word of the new stack, and through a pointer there. */
typedef void Switch(void (*function)(void), void *top, void **note);
Switch by_register, by_word, by_pointer;

#ifdef __x86_64__
#define PARK "sub $24,%rsp; mov %rbx,(%rsp); mov %rbp,8(%rsp); mov %rsp,%rbx; sub $9000,%rsp; and $-4096,%rsp; xor %ebp,%ebp\n"
#define UNPARK "mov %rbx,%rsp; mov (%rsp),%rbx; mov 8(%rsp),%rbp; add $24,%rsp; ret"
#define LOOP(length) "1: .rept " #length "; imul %rbp,%rbp; .endr; dec %rdi; jnz 1b\n"
#define CALL "call *%rdi\n"
#define ENTER ".cfi_startproc; .cfi_signal_frame; push %rbx; .cfi_def_cfa_offset 16; .cfi_offset 3,-16\n"
#define LEAVE "pop %rbx; .cfi_def_cfa_offset 8; .cfi_restore 3; ret; .cfi_endproc"
FUNCTION(by_register, ENTER "mov %rsp,%rbx; .cfi_def_cfa_register 3; mov %rsi,%rsp\n" CALL
         "mov %rbx,%rsp; .cfi_def_cfa_register 7\n" LEAVE);
FUNCTION(by_word, ENTER "mov %rsp,(%rdx); mov %rsp,-8(%rsi); lea -16(%rsi),%rsp\n"
         ".cfi_escape 0x0f,5,0x77,8,6,0x23,16\n" CALL "mov 8(%rsp),%rsp; .cfi_def_cfa 7,16\n" LEAVE);
FUNCTION(by_pointer, ENTER "mov %rsp,(%rdx); mov %rdx,-8(%rsi); lea -16(%rsi),%rsp\n"
         ".cfi_escape 0x0f,6,0x77,8,6,6,0x23,16\n" CALL
         "mov 8(%rsp),%rax; mov (%rax),%rsp; .cfi_def_cfa 7,16\n" LEAVE);
#define USE_PRESERVED_REGISTER() __asm__ volatile("xor %%ebx,%%ebx" ::: "rbx")
#else
#define PARK "stp x19,x30,[sp,#-16]!; mov x19,sp; sub x9,sp,#8192; and sp,x9,#-4096\n"
#define UNPARK "mov sp,x19; ldp x19,x30,[sp],#16; ret"
#define LOOP(length) "1: .rept " #length "; mul x1,x1,x1; .endr; subs x0,x0,#1; b.ne 1b\n"
#define CALL "blr x0\n"
#define ENTER ".cfi_startproc; .cfi_signal_frame; stp x19,x30,[sp,#-16]!; .cfi_def_cfa_offset 16; .cfi_offset 19,-16; .cfi_offset 30,-8\n"
#define LEAVE "ldp x19,x30,[sp],#16; .cfi_def_cfa_offset 0; .cfi_restore 19; .cfi_restore 30; ret; .cfi_endproc"
#define BACK "mov sp,x9; .cfi_def_cfa 31,16\n"
FUNCTION(by_register, ENTER "mov x19,sp; .cfi_def_cfa_register 19; mov sp,x1\n" CALL "mov x9,x19\n" BACK LEAVE);
FUNCTION(by_word, ENTER "mov x9,sp; str x9,[x2]; str x9,[x1,#-8]; sub sp,x1,#16\n"
         ".cfi_escape 0x0f,5,0x8f,8,6,0x23,16\n" CALL "ldr x9,[sp,#8]\n" BACK LEAVE);
FUNCTION(by_pointer, ENTER "mov x9,sp; str x9,[x2]; str x2,[x1,#-8]; sub sp,x1,#16\n"
         ".cfi_escape 0x0f,6,0x8f,8,6,6,0x23,16\n" CALL "ldr x9,[sp,#8]; ldr x9,[x9]\n" BACK LEAVE);
#define USE_PRESERVED_REGISTER() __asm__ volatile("mov x19,#0" ::: "x19")
#endif

FUNCTION(parked, PARK LOOP(40) UNPARK);
FUNCTION(parked_caller, PARK CALL UNPARK);
/* 120 KB: neither end is near its middle. */
FUNCTION(long_parked, PARK LOOP(30000) UNPARK);

static _Alignas(16) char stacks[2][1 << 16];
static void *system_sp, *fiber_sp, *other_sp;

FRAME static void leaf(void) {
    USE_PRESERVED_REGISTER();
    SPIN(1000000);
}
/* As OCaml calls C: back on the system stack, just below where that was left. */
FRAME static void inner_fiber(void) {
    by_word(leaf, (char *)system_sp - 256, &other_sp);
    AFTER_CALL();
}
FRAME static void fiber(void) {
    by_pointer(inner_fiber, stacks[1] + sizeof stacks[1], &fiber_sp);
    AFTER_CALL();
}

FRAME static void run(char which, double ms) {
    FOR_CPU_MS(ms) switch (which) {
    case 'p': parked(20000); break;
    case 'l': long_parked(30); break;
    case 'c': parked_caller(leaf); break;
    case 'r': by_register(leaf, stacks[0] + sizeof stacks[0], 0); break;
    default: by_word(fiber, stacks[0] + sizeof stacks[0], &system_sp);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    run(argv[1][0], atof(argv[2]));
    return 0;
}
