// Two threads on one CPU pass a byte through pipes 100,000 times, and so do nothing but switch.
// It prints its own CPU time.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { ROUND_TRIPS = 100000 };

static int there[2], back[2];

static void *echo(void *unused) {
    char byte;
    for (int i = 0; i < ROUND_TRIPS; i++)
        if (read(there[0], &byte, 1) != 1 || write(back[1], &byte, 1) != 1) _exit(1);
    return unused;
}

int main(void) {
    cpu_set_t one_cpu;
    CPU_ZERO(&one_cpu);
    CPU_SET(sched_getcpu(), &one_cpu);
    if (sched_setaffinity(0, sizeof one_cpu, &one_cpu) || pipe(there) || pipe(back)) return 1;

    pthread_t thread;
    if (pthread_create(&thread, NULL, echo, NULL)) return 1;
    char byte = 0;
    for (int i = 0; i < ROUND_TRIPS; i++)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) return 1;
    pthread_join(thread, NULL);

    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    printf("inner=%.6f\n", used.tv_sec + used.tv_nsec / 1e9);
}
