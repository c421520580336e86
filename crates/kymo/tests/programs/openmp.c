// Five parallel regions of three threads, each with a loop, a barrier and six tasks.
#include <stdio.h>

static long sum;

__attribute__((noinline)) void solve(void) {
#pragma omp parallel num_threads(3)
    {
#pragma omp for schedule(dynamic) nowait
        for (int i = 0; i < 30; i++) __atomic_fetch_add(&sum, i, __ATOMIC_RELAXED);
#pragma omp barrier
        for (int i = 0; i < 2; i++) {
#pragma omp task
            __atomic_fetch_add(&sum, 1000, __ATOMIC_RELAXED);
        }
#pragma omp taskwait
        __atomic_fetch_add(&sum, 1, __ATOMIC_RELAXED);
    }
    __atomic_fetch_add(&sum, 1, __ATOMIC_RELAXED);
}

int main(void) {
    for (int i = 0; i < 5; i++) solve();
    printf("%ld\n", sum);
}
