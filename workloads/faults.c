// faults KIND [repaired]: a program with one fault planted, or the same without it. It times itself.
// With -DWITH_MPI, it takes `straggler`. KIND may also be `regression`, which the repaired program lacks.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

// A unit takes about a millisecond. Each step waits for the last, so that a busy sibling core slows it little.
#define WORK(name, seed)                                                                           \
    __attribute__((noinline)) void name(long units) {                                              \
        for (long step = 0, x = seed; step < units * 500000; step++)                               \
            __asm__ volatile("imul %0, %0; imul %0, %0" : "+r"(x));                                \
    }

WORK(parse, 3) WORK(plan, 5) WORK(solve, 7) WORK(render, 9) WORK(planted, 11)

enum { ROUNDS = 20 };
static int is_planted;
static const char *kind;
static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t barrier;

#define IS(name) (!strcmp(kind, name))

static void usual(long units) { parse(units), plan(units), solve(units), render(units); }

__attribute__((noinline)) void update_table(pthread_mutex_t *lock) {
    pthread_mutex_lock(lock), usual(3), pthread_mutex_unlock(lock);
    __asm__ volatile("");
}

static void *worker(void *argument) {
    long index = (long)argument;
    for (int round = 0; round < ROUNDS; round++) {
        if (IS("lock")) update_table(&locks[is_planted ? 0 : index]);
        // The longer share changes hands, so that the threads' sums are the same.
        if (IS("imbalance")) usual(!is_planted ? 5 : index == round % 2 ? 9 : 1), pthread_barrier_wait(&barrier);
        if (IS("oversubscription")) usual(3);
    }
    return NULL;
}

static void run_threads(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (IS("oversubscription") && is_planted) sched_setaffinity(0, sizeof one, &one);
    pthread_t threads[2];
    pthread_barrier_init(&barrier, NULL, 2);
    for (long index = 0; index < 2; index++) pthread_create(&threads[index], NULL, worker, (void *)index);
    for (long index = 0; index < 2; index++) pthread_join(threads[index], NULL);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int rank = 0;
    kind = argv[1], is_planted = argc < 3;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv), MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
    double start = now();
    if (IS("lock") || IS("imbalance") || IS("oversubscription")) run_threads();
    for (int round = 0; round < ROUNDS; round++) {
        if (IS("hot")) usual(2), planted(is_planted ? 20 : 0);
        if (IS("regression") && round % 5 == 0) usual(30), planted(is_planted ? 96 : 80);
#ifdef WITH_MPI
        usual(4), planted(is_planted && rank == 1 ? 30 : 0), MPI_Barrier(MPI_COMM_WORLD);
#endif
    }
    if (rank == 0) printf("inner=%.6f\n", now() - start);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
}
