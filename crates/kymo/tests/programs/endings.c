// Programs that die, wait, or make very many calls, chosen by the first argument.
#include "counted.h"
#include <pthread.h>
#include <signal.h>

volatile long sum;
static pthread_barrier_t barrier;

KEPT void work(void) { COUNT(); sum++; }
KEPT void deep(int depth) { COUNT(); if (depth) deep(depth - 1); sum++; }

KEPT void die(int signal) {
    COUNT();
    print_counts();
    if (signal == SIGSEGV) *(volatile int *)8 = 0;
    raise(signal);
    sum++;
}

KEPT void *worker(void *waits) {
    COUNT();
    if (waits) pthread_barrier_wait(&barrier);
    for (int i = 0; i < (waits ? 2000 : 3); i++) work();
    return NULL;
}

KEPT void on_signal(int signal) { dprintf(1, "signal %d\n", signal); }

// Makes as many calls as each line of input says, and answers with its pid.
KEPT void serve(void) {
    int signals[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};
    for (int i = 0; i < 5; i++) signal(signals[i], on_signal);
    for (long calls; scanf("%ld", &calls) == 1; dprintf(1, "%d\n", getpid()))
        while (calls--) work();
    dprintf(1, "done\n");
}

int main(int argc, char **argv) {
    pthread_t threads[200];
    if (MODE("signal")) {
        for (int i = 0; i < 1234567; i++) work();
        die(atoi(argv[2]));
    }
    if (MODE("crowd")) {
        pthread_barrier_init(&barrier, NULL, 200);
        for (int i = 0; i < 200; i++) pthread_create(&threads[i], NULL, worker, &barrier);
        for (int i = 0; i < 200; i++) pthread_join(threads[i], NULL);
    }
    if (MODE("relay"))
        for (int i = 0; i < 10000; i++) pthread_create(threads, NULL, worker, NULL), pthread_join(*threads, NULL);
    if (MODE("deep")) deep(200000);
    if (MODE("many"))
        for (long i = atol(argv[2]); i > 0; i--) work();
    if (MODE("serve")) serve();
    print_counts();
}
