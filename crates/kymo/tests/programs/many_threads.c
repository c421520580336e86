// Keeps thousands of threads alive at once, each of which makes traced calls. The last one forks.
// It fails if the process has many more mappings than its stacks need.
#include "counted.h"
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>

#define THREADS 9000

static volatile long sum;
static pthread_barrier_t all_started;
static sem_t has_recorded;

KEPT void work(void) { COUNT(); sum++; }
KEPT void in_child(void) { sum++; }

static int count_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int lines = 0;
    for (int byte; (byte = getc(maps)) != EOF;) lines += byte == '\n';
    fclose(maps);
    return lines;
}

static void run_last_thread(void) {
    // Enough calls to go round its ring several times.
    for (int i = 0; i < 50000; i++) work();
    if (fork() == 0) {
        for (int i = 0; i < 7; i++) in_child();
        _exit(0);
    }
    int status;
    if (wait(&status) < 0 || status != 0) exit(2);
    // A stack takes two mappings, and so may each of the first 4,096 rings.
    if (count_mappings() > 2 * THREADS + 2 * 4096) exit(3);
}

KEPT void *worker(void *is_last) {
    COUNT();
    sem_post(&has_recorded);
    if (is_last) run_last_thread();
    pthread_barrier_wait(&all_started);
    for (int i = 0; i < 10; i++) work();
    return NULL;
}

int main(void) {
    static pthread_t threads[THREADS];
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 128 << 10);
    pthread_barrier_init(&all_started, NULL, THREADS);
    sem_init(&has_recorded, 0, 0);
    for (long i = 0; i < THREADS; i++) {
        // All others have their rings before the last one starts.
        if (i == THREADS - 1)
            for (int started = 0; started < i; started++) sem_wait(&has_recorded);
        if (pthread_create(&threads[i], &small_stack, worker, (void *)(long)(i == THREADS - 1))) return 1;
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    print_counts();
}
