/* A 32-bit program with no C library, busy in its own code and in the kernel. */
static char buffer[1 << 16];

static inline __attribute__((always_inline)) void call(int number, void *first, int second) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(0) : "memory");
}

__attribute__((noipa)) void busy(void) {
    enum { GETRANDOM = 355 };
    for (int round = 0; round < 1000; round++) {
        for (int spin = 300000; spin; spin--) __asm__ volatile("" : "+r"(spin));
        call(GETRANDOM, buffer, sizeof buffer);
    }
}

void _start(void) {
    enum { EXIT = 1 };
    busy();
    call(EXIT, 0, 0);
}
