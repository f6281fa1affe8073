/* The library that `--alloc` and `--leaks` preload into a command. It passes each call on to the
 * program's own allocator, and for a sampled block runs one `nop`, on which the profiler has a uprobe.
 * It has no lock, thread, descriptor or signal handler, and with no profiler the `nop` does nothing. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <sys/auxv.h>

#include "marks.h"
#include "sampler.h"

#define EXPORT __attribute__((visibility("default")))
#define IMPORT __attribute__((visibility("default"), weak))
#define INLINE static inline __attribute__((always_inline))
#define RARE static __attribute__((noinline, cold))
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* As in `Block`, in profiler-common/src/heap.rs. */
enum Change { ALLOCATED, FREED, MOVING, KEPT };

/* The mean distance between samples, in bytes. The profiler writes it into the file. */
EXPORT const volatile uint64_t profiler_heap_distance = 1;

/* The uprobe is on its first instruction, a `nop`, which the kernel can skip without a single step. */
__attribute__((visibility("hidden"))) void report(enum Change change, uintptr_t block, size_t size);
__asm__(".pushsection .text\n"
        ".globl profiler_heap_report\n"
        ".type profiler_heap_report, %function\n"
        ".p2align 4\n"
        "profiler_heap_report:\n"
        "report:\n"
        ".cfi_startproc\n"
        "nop\n"
        "ret\n"
        ".cfi_endproc\n"
        ".size profiler_heap_report, . - profiler_heap_report\n"
        ".popsection");

struct Thread {
    uint64_t random;
    /* The block that was counted last. An allocator's `calloc` may call our `malloc`, and the block
     * must count once. Unlike a flag, this needs no clearing after an exception or `longjmp`. */
    void *last;
};

static __thread struct Thread thread;

/* The allocator that the program would have had without us. */
static struct {
    void (*free)(void *);
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void *(*memalign)(size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    void *(*valloc)(size_t);
    void *(*pvalloc)(size_t);
} next;

static _Atomic uint64_t seed;
/* What the loader allocates for our own lookups is not the program's. */
static bool is_looking_up;

/* Before glibc 2.34 a program may lack `dlsym`, and then has glibc's allocator under these names. */
#pragma weak dlsym
#pragma weak dladdr
#pragma weak dlerror
#pragma weak dlopen
IMPORT void __libc_free(void *);
IMPORT void *__libc_malloc(size_t);
IMPORT void *__libc_calloc(size_t, size_t);
IMPORT void *__libc_realloc(void *, size_t);
IMPORT void *__libc_memalign(size_t, size_t);
IMPORT void *__libc_valloc(size_t);
IMPORT void *__libc_pvalloc(size_t);
/* The first is glibc's, and the second musl's. */
IMPORT int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
IMPORT int pthread_atfork(void (*)(void), void (*)(void), void (*)(void));

static int posix_memalign_by_memalign(void **result, size_t alignment, size_t size) {
    if (alignment < sizeof(void *) || (alignment & (alignment - 1))) return EINVAL;
    void *block = __libc_memalign(alignment, size);
    if (!block) return ENOMEM;
    *result = block;
    return 0;
}

#define FIND(name, otherwise) (next.name = dlsym ? dlsym(RTLD_NEXT, #name) : (void *)(otherwise))

/* The first call comes before there is a second thread, since making one allocates. If `dlsym`
 * allocates before the allocator is known, it is given NULL, which it copes with. */
RARE void find_allocator(void) {
    static bool has_begun;
    if (has_begun) return;
    has_begun = is_looking_up = true;
    FIND(free, __libc_free);
    FIND(malloc, __libc_malloc);
    FIND(calloc, __libc_calloc);
    FIND(realloc, __libc_realloc);
    FIND(memalign, __libc_memalign);
    FIND(aligned_alloc, __libc_memalign);
    FIND(posix_memalign, posix_memalign_by_memalign);
    FIND(valloc, __libc_valloc);
    if (__libc_pvalloc) FIND(pvalloc, __libc_pvalloc);
    is_looking_up = false;
}

#define LACKS(name) (unlikely(!next.name) && (find_allocator(), !next.name))

RARE void sample(void *block, size_t size) {
    if (!thread.random) {
        const uint64_t *from_kernel = (const uint64_t *)getauxval(AT_RANDOM);
        thread.random = state_from(atomic_fetch_add(&seed, 1) ^ (from_kernel ? from_kernel[1] : 0));
        if (!is_sampled(&thread.random, size, profiler_heap_distance)) return;
    }
    /* With no address, the profiler knows that it will not hear of the block again. */
    if (!is_looking_up) report(ALLOCATED, mark((uintptr_t)block) ? (uintptr_t)block : 0, size);
}

INLINE void *count(void *block, size_t size) {
    if (block && block != thread.last) {
        thread.last = block;
        if (unlikely(is_sampled(&thread.random, size, profiler_heap_distance))) sample(block, size);
    }
    return block;
}

#define COUNTED(call, size) (thread.last = NULL, count(call, size))

/* Returns whether the block was sampled. It must come before the allocator can give the address to
 * another thread. */
INLINE bool release(enum Change change, void *block) {
    if (!unlikely(is_marked((uintptr_t)block))) return false;
    unmark((uintptr_t)block);
    report(change, (uintptr_t)block, 0);
    return true;
}

EXPORT void free(void *block) {
    if (LACKS(free)) return;
    release(FREED, block);
    next.free(block);
}

EXPORT void *malloc(size_t size) {
    return LACKS(malloc) ? NULL : COUNTED(next.malloc(size), size);
}

EXPORT void *calloc(size_t items, size_t size) {
    return LACKS(calloc) ? NULL : COUNTED(next.calloc(items, size), items * size);
}

/* The C libraries' `reallocarray` calls this. */
EXPORT void *realloc(void *old, size_t size) {
    if (LACKS(realloc)) return NULL;
    bool was_sampled = release(MOVING, old);
    void *block = COUNTED(next.realloc(old, size), size);
    if (was_sampled && !block && size && mark((uintptr_t)old)) report(KEPT, (uintptr_t)old, 0);
    return block;
}

EXPORT void *memalign(size_t alignment, size_t size) {
    return LACKS(memalign) ? NULL : COUNTED(next.memalign(alignment, size), size);
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    return LACKS(aligned_alloc) ? NULL : COUNTED(next.aligned_alloc(alignment, size), size);
}

EXPORT int posix_memalign(void **result, size_t alignment, size_t size) {
    if (LACKS(posix_memalign)) return ENOMEM;
    thread.last = NULL;
    int error = next.posix_memalign(result, alignment, size);
    if (!error) count(*result, size);
    return error;
}

EXPORT void *valloc(size_t size) {
    return LACKS(valloc) ? NULL : COUNTED(next.valloc(size), size);
}

EXPORT void *pvalloc(size_t size) {
    return LACKS(pvalloc) ? NULL : COUNTED(next.pvalloc(size), size);
}

#include "operators.h"

/* Without these two, a parent and all its children would draw the same numbers. */
static void before_fork(void) {
    atomic_fetch_add(&seed, 1);
}

static void in_child(void) {
    atomic_store(&seed, state_from(atomic_load(&seed)));
    thread.random = 0;
}

/* Lookups take the loader's lock, so none is left for a time when the program may hold its own. */
__attribute__((constructor)) static void start(void) {
    int error = errno;
    find_allocator();
    find_operators();
    if (__register_atfork) {
        __register_atfork(before_fork, NULL, in_child, NULL);
    } else if (pthread_atfork) {
        pthread_atfork(before_fork, NULL, in_child);
    }
    errno = error;
}
