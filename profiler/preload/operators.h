/* C++'s `new` and `delete`, as a part of heap.c. The standard library's call `malloc`, so they are
 * only passed on. Those of jemalloc and tcmalloc do not, so they are counted here. */
#pragma once

/* No operator has more than these three arguments. One with fewer ignores the rest. */
typedef void *(*New)(size_t size, size_t second, size_t third);
typedef void (*Delete)(void *block, size_t second, size_t third);

enum { PLAIN = 0, ALIGNED = 1, NOTHROW = 2 };

#define EACH_NEW(DO) \
    DO(_Znwm, PLAIN) \
    DO(_Znam, PLAIN) \
    DO(_ZnwmRKSt9nothrow_t, NOTHROW) \
    DO(_ZnamRKSt9nothrow_t, NOTHROW) \
    DO(_ZnwmSt11align_val_t, ALIGNED) \
    DO(_ZnamSt11align_val_t, ALIGNED) \
    DO(_ZnwmSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW) \
    DO(_ZnamSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW)

#define EACH_DELETE(DO) \
    DO(_ZdlPv) \
    DO(_ZdaPv) \
    DO(_ZdlPvm) \
    DO(_ZdaPvm) \
    DO(_ZdlPvRKSt9nothrow_t) \
    DO(_ZdaPvRKSt9nothrow_t) \
    DO(_ZdlPvSt11align_val_t) \
    DO(_ZdaPvSt11align_val_t) \
    DO(_ZdlPvmSt11align_val_t) \
    DO(_ZdaPvmSt11align_val_t) \
    DO(_ZdlPvSt11align_val_tRKSt9nothrow_t) \
    DO(_ZdaPvSt11align_val_tRKSt9nothrow_t)

#define DECLARE_NEW(name, form) New name;
#define DECLARE_DELETE(name) Delete name;

/* They are NULL in a program that starts with no C++ in it, such as Python. */
static struct {
    EACH_NEW(DECLARE_NEW)
    EACH_DELETE(DECLARE_DELETE)
    bool are_known;
    /* They are in the same library as `malloc`. */
    bool are_the_allocators;
} operators;

#define FIND_NEW(name, form) operators.name = dlsym(RTLD_NEXT, #name);
#define FIND_DELETE(name) operators.name = dlsym(RTLD_NEXT, #name);

RARE void find_operators(void) {
    if (operators.are_known) return;
    operators.are_known = true;
    if (!dlsym || LACKS(malloc)) return;
    is_looking_up = true;
    EACH_NEW(FIND_NEW)
    EACH_DELETE(FIND_DELETE)
    Dl_info of_new;
    Dl_info of_malloc;
    operators.are_the_allocators = operators._Znwm && dladdr(operators._Znwm, &of_new) &&
                                   dladdr(next.malloc, &of_malloc) && of_new.dli_fbase == of_malloc.dli_fbase;
    /* The program must not find our error. The first call takes it, and the second frees it. */
    dlerror();
    dlerror();
    is_looking_up = false;
}

/* The operator that the code at `caller` would have had without us. */
RARE New operator_of(const void *caller, const char *name) {
    Dl_info found;
    if (!dlsym || !dladdr(caller, &found)) return NULL;
    void *library = dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : NULL;
}

/* For C++ that was loaded later, whose standard library is out of `RTLD_NEXT`'s sight. Only a failure
 * needs that library, to call the handler and to throw. */
static void *new_by_malloc(size_t size, size_t second, size_t third, int form, const char *name, const void *caller) {
    void *block = form & ALIGNED ? memalign(second, size + !size) : malloc(size + !size);
    if (block) return block;
    New theirs = operator_of(caller, name);
    if (theirs) return theirs(size, second, third);
    if (!(form & NOTHROW)) __builtin_trap();
    return NULL;
}

#define DEFINE_NEW(name, form) \
    EXPORT void *name(size_t size, size_t second, size_t third) { \
        if (unlikely(!operators.are_known)) find_operators(); \
        if (!operators.name) return new_by_malloc(size, second, third, form, #name, __builtin_return_address(0)); \
        if (!operators.are_the_allocators) return operators.name(size, second, third); \
        return COUNTED(operators.name(size, second, third), size); \
    }

#define DEFINE_DELETE(name) \
    EXPORT void name(void *block, size_t second, size_t third) { \
        if (unlikely(!operators.are_known)) find_operators(); \
        if (operators.are_the_allocators) release(FREED, block); \
        if (operators.name) { \
            operators.name(block, second, third); \
        } else { \
            free(block); \
        } \
    }

EACH_NEW(DEFINE_NEW)
EACH_DELETE(DEFINE_DELETE)
