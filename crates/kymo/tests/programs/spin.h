// Work that takes a known amount of CPU time, and clocks for the programs to measure themselves.
#include "counted.h"
#include <time.h>

static inline double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

#define CPU_NOW seconds(CLOCK_THREAD_CPUTIME_ID)
#define WALL_NOW seconds(CLOCK_MONOTONIC)

// It stays in the function that uses it, nearly all the time.
#define SPIN(duration)                                                                             \
    for (double end = CPU_NOW + (duration); CPU_NOW < end;)                                        \
        for (long turn = 0; turn < 200000; turn++) __asm__ volatile("")

// A virtual CPU can stand still for 100 ms, which counts as the thread's time and gives one sample.
// So that samples can be counted, no turn of this loop counts for more than a millisecond.
#define FOR_WORKING_TIME(duration)                                                                 \
    for (double left = (duration), then = CPU_NOW, now; left > 0;                                  \
         now = CPU_NOW, left -= now - then < 1e-3 ? now - then : 1e-3, then = now)
#define WORK(duration)                                                                             \
    FOR_WORKING_TIME(duration) for (long turn = 0; turn < 200000; turn++) __asm__ volatile("")

// Keeps the call before it from becoming a jump.
#define STAY __asm__ volatile("")
