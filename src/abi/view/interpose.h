/* Standing in for a function of libc, and passing on to the next definition of its name. */
#pragma once

#include <dlfcn.h>
#include <stdatomic.h>

#include "base/util.h"

static inline void *find_next(void *_Atomic *cache, const char *name)
{
    /* Relaxed: every thread finds the same address, and nothing else is published with it. */
    void *function = atomic_load_explicit(cache, memory_order_relaxed);
    if (UNLIKELY(!function)) {
        function = dlsym(RTLD_NEXT, name);
        atomic_store_explicit(cache, function, memory_order_relaxed);
    }
    return function;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists.

/* Defines next_NAME(). The lookup is made at load time, since dlsym() takes the loader's lock and
 * clears dlerror(); earlier constructors may need it sooner. */
#define DEFINE_NEXT(type, name, parameters)                                                        \
    static type(*next_##name(void)) parameters                                                     \
    {                                                                                              \
        static void *_Atomic cache;                                                                \
        return (type(*) parameters)find_next(&cache, #name);                                       \
    }                                                                                              \
    __attribute__((constructor)) static void load_##name(void)                                     \
    {                                                                                              \
        next_##name();                                                                             \
    }

/* Starts the definition of hook_NAME(), exported as NAME. Under its own name it would inherit
 * what libc's headers declare: fortified wrappers, and a promise that the path is not NULL. */
#define EXPORT_AS(type, name, parameters)                                                          \
    EXPORT type hook_##name parameters __asm__(#name);                                             \
    type hook_##name parameters

// NOLINTEND(bugprone-macro-parentheses)
