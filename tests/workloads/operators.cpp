// Each form of `new`, twice, with one of the two blocks deleted. As a library, its entry is `run`.
#include "workload.h"
#include <new>

struct Plain { char bytes[201]; };
struct alignas(256) Aligned { char bytes[256]; };

template <class T> FRAME T *used(T *block) { return block; }
FRAME static size_t too_much() { return size_t(1) << 62; }

#define SITE(name, make, destroy) \
    extern "C" FRAME void name() { \
        destroy used(make); \
        used(make); \
        AFTER_CALL(); \
    }

SITE(by_new, new Plain, delete)
SITE(by_array, new char[202], delete[])
SITE(by_nothrow, new (std::nothrow) char[203], delete[])
SITE(by_aligned, new Aligned, delete)

extern "C" int run() {
    // An exception that passes through the allocator must leave the counting as it was.
    try {
        used(new char[too_much()]);
        return 1;
    } catch (const std::bad_alloc &) {
    }
    if (used(new (std::nothrow) char[too_much()])) return 2;
    by_new();
    by_array();
    by_nothrow();
    by_aligned();
    return 0;
}

int main(int count, char **) {
    char byte;
    if (count > 1 && (write(1, "ready\n", 6) != 6 || read(0, &byte, 1) != 1)) return 3;
    return run();
}
