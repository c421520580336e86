// Lets a program measure where its own CPU time goes, while a profiler samples it. It prints the
// line that truth.py describes. Threads and forked children add to the same totals.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

// Keeps a function whole and under its own name.
#define FUNCTION __attribute__((noipa))

// Runs a statement that does not wait, and charges its CPU time to `name`.
#define MEASURE_AS(name, statement)                                                                \
    do {                                                                                           \
        long start_ = clock_ns(CLOCK_THREAD_CPUTIME_ID);                                           \
        statement;                                                                                 \
        truth_add(name, clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_);                               \
    } while (0)

#define MEASURE(function, ...) MEASURE_AS(#function, function(__VA_ARGS__))

// Computes for about this many microseconds in the function that names it, with no system call.
#define WORK(microseconds)                                                                         \
    do {                                                                                           \
        volatile double value_ = 1;                                                                \
        for (long turns_ = (microseconds) * truth_turns_per_us; turns_ > 0; turns_--)              \
            value_ = value_ * 0.999 + 1;                                                           \
    } while (0)

enum { TRUTH_MAX_FUNCTIONS = 16 };

// At 1 kHz this gives over 2,000 samples.
static const long TRUTH_CPU_NS = 2200000000;

struct truth_total {
    const char *name;
    long ns;
    long calls;
};

static struct truth_total *truth_totals;
static double truth_turns_per_us = 1;

static inline long clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

// Ends the program if a call has failed, as its truth would then mean nothing.
static inline void check(int succeeded, const char *call) {
    if (!succeeded) {
        perror(call);
        exit(1);
    }
}

__attribute__((constructor)) static void truth_start(void) {
    size_t size = TRUTH_MAX_FUNCTIONS * sizeof *truth_totals;
    void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check(shared != MAP_FAILED, "mmap");
    truth_totals = (struct truth_total *)shared;

    long turns = 500000;
    long start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    WORK(turns);
    truth_turns_per_us = turns * 1e3 / (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start);
}

static inline void truth_add(const char *name, long ns) {
    for (int i = 0; i < TRUTH_MAX_FUNCTIONS; i++) {
        struct truth_total *total = &truth_totals[i];
        const char *owner = __sync_val_compare_and_swap(&total->name, NULL, name);
        if (!owner || strcmp(owner, name) == 0) {
            __sync_fetch_and_add(&total->ns, ns);
            __sync_fetch_and_add(&total->calls, 1);
            return;
        }
    }
    abort();
}

static inline long truth_total_ns(void) {
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    long seconds = children.ru_utime.tv_sec + children.ru_stime.tv_sec;
    long microseconds = children.ru_utime.tv_usec + children.ru_stime.tv_usec;
    return clock_ns(CLOCK_PROCESS_CPUTIME_ID) + seconds * 1000000000 + microseconds * 1000;
}

// Whether the program has yet to use its CPU time.
static inline int truth_running(void) { return truth_total_ns() < TRUTH_CPU_NS; }

// What reading the clock adds to each measured call, which matters for calls of 20 µs.
static inline long truth_clock_cost(void) {
    long readings = 200;
    long start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    long end = start;
    for (long i = 0; i < readings; i++) end = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return (end - start) / readings;
}

// Prints the truth. `paths` is a JSON list.
static inline void truth_finish(const char *paths) {
    long cost = truth_clock_cost();
    printf("truth {\"pid\": %d, \"functions\": {", getpid());
    for (int i = 0; i < TRUTH_MAX_FUNCTIONS && truth_totals[i].name; i++) {
        struct truth_total *total = &truth_totals[i];
        printf("%s\"%s\": %ld", i ? ", " : "", total->name, total->ns - cost * total->calls);
    }
    printf("}, \"paths\": %s, \"total_ns\": %ld}\n", paths, truth_total_ns());
}
