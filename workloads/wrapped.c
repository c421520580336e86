// A loop of the cheapest things that Kymo records without patching. Usage: wrapped region|lock COUNT
#include <kymo.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct timespec start, end;
    if (argc != 3) return 2;
    long count = atol(argv[2]);
    clock_gettime(CLOCK_MONOTONIC, &start);
    if (!strcmp(argv[1], "region"))
        while (count--) kymo_begin("compute_forces"), kymo_end();
    else
        while (count--) pthread_mutex_lock(&lock), pthread_mutex_unlock(&lock);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("inner=%.6f\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9);
}
