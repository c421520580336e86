// Each step has a serial part, and then starts four threads of unequal length, 0.1 to 2.5 ms.
#include "truth.h"

#include <pthread.h>

enum { THREADS = 4 };

FUNCTION void plan_step(void) { WORK(600); }

FUNCTION void load_tile(void) { WORK(80); }

FUNCTION void solve_tile(long tile) { WORK(20 + 270 * tile * tile); }

static void *run_tile(void *tile) {
    MEASURE(load_tile);
    MEASURE(solve_tile, (long)tile);
    return NULL;
}

int main(void) {
    while (truth_running()) {
        MEASURE(plan_step);
        pthread_t threads[THREADS];
        for (long i = 0; i < THREADS; i++)
            check(pthread_create(&threads[i], NULL, run_tile, (void *)i) == 0, "pthread_create");
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    }
    truth_finish("[]");
}
