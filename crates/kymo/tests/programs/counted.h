// Test programs count their own calls, and print "calls NAME N" on stderr for Kymo's to be checked.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __clang__
#define KEPT __attribute__((noinline, used))
#else
#define KEPT __attribute__((noinline, noclone, used))
#endif

struct counter {
    const char *name;
    long calls;
};
extern struct counter __start_counters[], __stop_counters[];

#define COUNT()                                                                                    \
    static struct counter counter __attribute__((section("counters"), used)) = {__func__, 0};      \
    __atomic_fetch_add(&counter.calls, 1, __ATOMIC_RELAXED)

// The counts of several processes add up, so a forked child calls this first.
static inline void forget_counts(void) {
    for (struct counter *it = __start_counters; it < __stop_counters; it++) it->calls = 0;
}

static inline void print_counts(void) {
    fflush(stdout);
    for (struct counter *it = __start_counters; it < __stop_counters; it++)
        dprintf(2, "calls %s %ld\n", it->name, it->calls);
}

#define MODE(name) (argc > 1 && !strcmp(argv[1], name))
