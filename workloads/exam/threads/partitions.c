// Healthy: counts the partitions of a number by recursion, with OpenMP tasks. The tasks differ
// greatly in size, but there are enough of them to keep both threads busy.
#include <stdio.h>

enum { NUMBER = 120, TASK_DEPTH = 2 };

// Returns the number of ways to write `rest` as a sum of parts up to `largest`.
static long count(int rest, int largest) {
    if (rest == 0 || largest == 1) return 1;
    long total = 0;
    for (int part = 1; part <= largest && part <= rest; part++) total += count(rest - part, part);
    return total;
}

static void spawn(int rest, int largest, int depth, long *total) {
    if (depth == TASK_DEPTH || rest == 0) {
        long found = count(rest, largest);
#pragma omp atomic
        *total += found;
        return;
    }
    for (int part = 1; part <= largest && part <= rest; part++) {
#pragma omp task
        spawn(rest - part, part, depth + 1, total);
    }
}

int main(void) {
    long total = 0;
#pragma omp parallel
#pragma omp single
    spawn(NUMBER, NUMBER, 0, &total);
    printf("%ld partitions\n", total);
}
