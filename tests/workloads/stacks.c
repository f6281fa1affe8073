/* Stacks that are hard to walk, each known from the source. Usage: stacks CASE MILLISECONDS */
#include "workload.h"

#include <alloca.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static double ms;

FRAME void leaf(void) { SPIN(400000); }
FRAME void work(void) { FOR_CPU_MS(ms) leaf(); }
FRAME void plain(void) { work(); AFTER_CALL(); }

FRAME int compare(const void *a, const void *b) { work(); return 0; }
FRAME void callback(void) {
    int pair[2] = {1, 2};
    qsort(pair, 2, sizeof *pair, compare);
    AFTER_CALL();
}

FRAME void system_calls(void) {
    static char buffer[1 << 18];
    FOR_CPU_MS(ms) syscall(SYS_getrandom, buffer, sizeof buffer, 0);
}

FRAME void touch(char *memory, long size) {
    for (long at = 0; at < size; at += 4096) memory[at] = 1;
}
FRAME void page_faults(void) {
    long size = 1 << 20;
    FOR_CPU_MS(ms) {
        char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        touch(memory, size);
        munmap(memory, size);
    }
}

FRAME void vdso(void) {
    struct timespec now;
    FOR_CPU_MS(ms) for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

/* The callee is so short that the stub has a fair share of the time. */
FRAME void plt(void) {
    FOR_CPU_MS(ms) for (int i = 0; i < 100000; i++) sched_getcpu();
}

FRAME void vforks(void) {
    FOR_CPU_MS(ms / 2) {
        if (vfork() == 0) _exit(0);
        wait(0);
    }
}

FRAME void *nothing(void *unused) { return 0; }
FRAME void new_threads(void) {
    FOR_CPU_MS(ms / 2) {
        pthread_t thread;
        pthread_create(&thread, 0, nothing, 0);
        pthread_join(thread, 0);
    }
}

FRAME void handler(int signal) { work(); AFTER_CALL(); }
FRAME void interrupted(void) { raise(SIGUSR1); AFTER_CALL(); }
FRAME void with_handler(int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigaction(SIGUSR1, &action, 0);
    interrupted();
    AFTER_CALL();
}
FRAME void signal_handler(void) { with_handler(0); AFTER_CALL(); }
FRAME void alternate_stack(void) {
    stack_t stack = {.ss_sp = malloc(1 << 17), .ss_size = 1 << 17};
    sigaltstack(&stack, 0);
    with_handler(SA_ONSTACK);
    AFTER_CALL();
}

/* The signal arrives at a function's first instruction, so the address before is another's. */
FRAME void leave(int signal) { work(); _exit(0); }
FRAME void traps_at_once(void) { __builtin_trap(); }
FRAME void fault_on_entry(void) {
    signal(SIGILL, leave);
    traps_at_once();
    AFTER_CALL();
}

/* Built with no alignment, the call's return address is the first byte of the next function. */
FRAME __attribute__((noreturn)) void never_returns(void) { work(); exit(0); }
FRAME void ends_in_call(void) { never_returns(); }
FRAME void bystander(void) { AFTER_CALL(); }

FRAME void use(void *a, void *b) { work(); AFTER_CALL(); }
FRAME void realigned(void) {
    _Alignas(128) char aligned[128];
    use(aligned, alloca(100 + (int)ms));
    AFTER_CALL();
}
FRAME void huge_frame(void) {
    char untouched[200 << 10];
    use(untouched, 0);
    AFTER_CALL();
}

/* More than a handover copies. */
FRAME void huge_used_frame(void) {
    char used[2 << 20];
    memset(used, 1, sizeof used);
    use(used, 0);
    AFTER_CALL();
}

FRAME void recurse(int depth) {
    if (depth > 1) recurse(depth - 1); else work();
    AFTER_CALL();
}
FRAME void deep(void) { recurse(1000); AFTER_CALL(); }
FRAME void too_deep(void) { recurse(100000); AFTER_CALL(); }

/* Only computed jumps lead to its operations, and the second zeroes the frame pointer. */
FRAME void interpret(volatile char *code, long rounds) {
    static void *operations[] = {&&count, &&zero, &&again};
    long at = 0;
    goto *operations[(int)code[at++]];
count:
    SPIN(200);
    goto *operations[(int)code[at++]];
zero:
#if defined(__x86_64__) && !defined(KEEPS_FRAME_POINTER)
    __asm__ volatile("xor %%ebp, %%ebp" ::: "rbp");
#endif
    SPIN(200);
    goto *operations[(int)code[at++]];
again:
    if (!--rounds) {
        leaf();
        AFTER_CALL();
        return;
    }
    at = 0;
    goto *operations[(int)code[at++]];
}
FRAME void interpreter(void) { FOR_CPU_MS(ms) interpret((char[]){0, 1, 2}, 20000); }

FRAME void corrupt(void) {
    void *volatile *return_address = (void **)__builtin_frame_address(0) + 1;
    void *saved = *return_address;
    *return_address = (void *)0x5ec2e75ec2e7;
    work();
    *return_address = saved;
}

#if defined(__x86_64__)
/* Three ways of parking the stack pointer: in a register, on the stack, and in a global, with no
   unwind data. */
void by_register(void), by_memory(void), switch_stack(void *top);
__asm__(".text\n"
        ".type by_register, @function\nby_register: .cfi_startproc\n"
        "push %r12; .cfi_def_cfa_offset 16; .cfi_offset %r12, -16\n"
        "mov %rsp, %r12; .cfi_def_cfa_register %r12\n"
        "and $-256, %rsp; call work\n"
        "mov %r12, %rsp; .cfi_def_cfa_register %rsp\n"
        "pop %r12; .cfi_def_cfa_offset 8; ret\n"
        ".cfi_endproc\n.size by_register, . - by_register\n"

        ".type by_memory, @function\nby_memory: .cfi_startproc\n"
        "mov %rsp, %rax; .cfi_def_cfa_register %rax\n"
        "sub $64, %rsp; and $-256, %rsp; mov %rax, 16(%rsp)\n"
        ".cfi_escape 0x0f, 5, 0x77, 16, 0x06, 0x23, 8\n"
        "call work; mov 16(%rsp), %rsp; .cfi_def_cfa %rsp, 8; ret\n"
        ".cfi_endproc\n.size by_memory, . - by_memory\n"

        ".type switch_stack, @function\nswitch_stack:\n"
        "mov %rsp, left_stack(%rip); mov %rdi, %rsp; call work; mov left_stack(%rip), %rsp; ret\n"
        ".lcomm left_stack, 8\n"
        ".size switch_stack, . - switch_stack\n");
FRAME void hand_switched(void) {
    switch_stack((char *)malloc(1 << 16) + (1 << 16));
    AFTER_CALL();
}
#endif

#ifdef __GLIBC__
#include <ucontext.h>
FRAME void coroutine(void) {
    ucontext_t back, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    there.uc_link = &back;
    makecontext(&there, work, 0);
    swapcontext(&back, &there);
}
#endif

FRAME void *in_thread(void *unused) { work(); return 0; }
FRAME void thread(void) {
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, 0);
    pthread_join(thread, 0);
}

#define CASE(name) if (!strcmp(argv[1], #name)) name()

int main(int argc, char **argv) {
    ms = atof(argv[2]);
    CASE(plain);
    CASE(callback);
    CASE(system_calls);
    CASE(page_faults);
    CASE(vdso);
    CASE(plt);
    CASE(vforks);
    CASE(new_threads);
    CASE(signal_handler);
    CASE(alternate_stack);
    CASE(fault_on_entry);
    CASE(realigned);
    CASE(huge_frame);
    CASE(huge_used_frame);
    CASE(deep);
    CASE(too_deep);
    CASE(interpreter);
    CASE(corrupt);
    CASE(thread);
#if defined(__x86_64__)
    CASE(by_register);
    CASE(by_memory);
    CASE(hand_switched);
#endif
#ifdef __GLIBC__
    CASE(coroutine);
#endif
    CASE(ends_in_call);
}
