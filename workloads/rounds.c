// Two threads a round, one of which works twice as long as the other.
// rounds SECONDS [LONG SHORT [background]]: the work is in percent of the long thread's. In the background, a
// third thread is busy throughout, and nothing waits for it. It prints the seconds of a round.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef WITH_COZ
#include <coz.h>
#else
#define COZ_PROGRESS
#endif

enum { STEPS_A_PERCENT = 100000 };

// Each step waits for the last one's product, so that a busy sibling core slows it little.
#define STEP(x) __asm__ volatile("imul %0, %0; imul %0, %0" : "+r"(x))

static void *long_work(void *percent) {
    for (long step = 0, x = 3; step < (long)percent * STEPS_A_PERCENT; step++) STEP(x);
    return NULL;
}

static void *short_work(void *percent) {
    for (long step = 0, x = 5; step < (long)percent * STEPS_A_PERCENT; step++) STEP(x);
    return NULL;
}

static void *background_work(void *unused) {
    for (long x = 7;;) STEP(x);
    return unused;
}

__attribute__((noinline)) void run_round(long long_percent, long short_percent) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, long_work, (void *)long_percent);
    pthread_create(&threads[1], NULL, short_work, (void *)short_percent);
    pthread_join(threads[0], NULL), pthread_join(threads[1], NULL);
    COZ_PROGRESS;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    pthread_t background;
    if (argc > 4) pthread_create(&background, NULL, background_work, NULL);
    double start = now(), rounds = 0;
    for (; now() < start + atof(argv[1]); rounds++) run_round(argc > 3 ? atol(argv[2]) : 100, argc > 3 ? atol(argv[3]) : 50);
    printf("inner=%.9f\n", (now() - start) / rounds);
}
