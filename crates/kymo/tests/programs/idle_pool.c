// Starts OpenMP's threads, and then works alone.
#include <time.h>

int main(void) {
    volatile long sum = 0;
#pragma omp parallel num_threads(4)
    sum = 1;
    while (clock() < 0.6 * CLOCKS_PER_SEC)
        for (int i = 0; i < 1000000; i++) sum += i;
}
