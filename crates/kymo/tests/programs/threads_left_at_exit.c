// Runs 30 short processes in turn. Each exits while its two other threads, which have just made a marker, still wait.
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../../api/include/kymo.h"

static pthread_barrier_t marked;

static void *work(void *unused) {
    kymo_mark("step");
    pthread_barrier_wait(&marked);
    pause();
    return unused;
}

static void child(void) {
    kymo_mark("begin");
    pthread_barrier_init(&marked, NULL, 3);
    pthread_t thread;
    for (int i = 0; i < 2; i++)
        if (pthread_create(&thread, NULL, work, NULL)) exit(1);
    pthread_barrier_wait(&marked);
    exit(0);
}

int main(void) {
    for (int round = 0; round < 30; round++) {
        if (fork() == 0) child();
        int status;
        if (wait(&status) < 0 || status != 0) return 1;
    }
}
