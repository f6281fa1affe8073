/* Spends argv[2] ms in code that has no symbol of its own: `plt`, `vdso`, `bpf` or `seccomp`. */
#include "workload.h"
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static FRAME void call_through_plt(void) {
    for (long i = 0; i < 200000; i++) {
        long value = labs(i);
        __asm__ volatile("" : : "r"(value));
    }
}

static FRAME void read_clock(void) {
    struct timespec now;
    for (int i = 0; i < 20000; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

static int load_bpf(void) {
    enum { LENGTH = 2000 };
    static struct bpf_insn code[LENGTH];
    for (int i = 0; i < LENGTH; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL, .imm = 3};
    code[0].code = BPF_ALU64 | BPF_MOV;
    code[LENGTH - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    static union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .prog_name = "multiply"};
    load.insn_cnt = LENGTH;
    load.insns = (uintptr_t)code;
    load.license = (uintptr_t) "MIT";
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    if (program < 0) abort();
    return program;
}

static FRAME void run_bpf(int program) {
    static char packet[64];
    static union bpf_attr run;
    run.test.prog_fd = program;
    run.test.data_in = (uintptr_t)packet;
    run.test.data_size_in = sizeof packet;
    run.test.repeat = 1000;
    if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run)) abort();
}

/* A long filter that allows everything. The kernel compiles it, and gives it no name. */
static void install_filter(void) {
    enum { LENGTH = 4000 };
    static struct sock_filter code[LENGTH];
    for (int i = 0; i < LENGTH; i++) code[i] = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_MUL, 3);
    code[0] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_ABS, 16);
    code[LENGTH - 1] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {LENGTH, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) abort();
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    int ms = argc > 2 ? atoi(argv[2]) : 400;
    if (!strcmp(argv[1], "plt")) {
        FOR_CPU_MS(ms) call_through_plt();
    } else if (!strcmp(argv[1], "vdso")) {
        FOR_CPU_MS(ms) read_clock();
    } else if (!strcmp(argv[1], "bpf")) {
        int program = load_bpf();
        ready();
        FOR_CPU_MS(ms) run_bpf(program);
    } else {
        /* Its neighbour in the kernel's memory, whose name it must not take. */
        load_bpf();
        install_filter();
        ready();
        FOR_CPU_MS(ms) for (int i = 0; i < 100; i++) getppid();
    }
    return 0;
}
