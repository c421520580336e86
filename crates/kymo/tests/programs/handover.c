// handover WAY SECONDS: in each round a worker runs `selected`, but only once the main thread waits in
// that way. The worker then ends the wait, unless it is one that ends by the clock.
#define _GNU_SOURCE
#include "spin.h"
#include <fcntl.h>
#include <kymo.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *way;
static atomic_int prepared, waiting, seen, word;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore;
static int ends[2];

#define IS(name) (!strcmp(way, name))

__attribute__((noinline)) void selected(void) { SPIN(0.006); }

static int main_sleeps(void) {
    char text[512] = "";
    int file = open("/proc/self/stat", O_RDONLY);
    int is_read = read(file, text, sizeof text - 1) > 0;
    close(file);
    return is_read && strstr(text, ") S ");
}

static void *work(void *first) {
    for (int round = (long)first;; round++) {
        if (IS("mutex")) pthread_mutex_lock(&mutex);
        if (IS("rwlock")) pthread_rwlock_wrlock(&rwlock);
        prepared = round;
        while (waiting != round || !main_sleeps()) sched_yield();
        seen = round;
        selected();
        if (IS("join")) return NULL;
        if (IS("mutex")) pthread_mutex_unlock(&mutex);
        if (IS("rwlock")) pthread_rwlock_unlock(&rwlock);
        if (IS("condition")) pthread_cond_signal(&condition);
        if (IS("barrier")) pthread_barrier_wait(&barrier);
        if (IS("semaphore")) sem_post(&semaphore);
        if (IS("futex")) syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
        if ((IS("pipe") || IS("socket") || IS("poll")) && write(ends[1], "", 1) != 1) abort();
        while (waiting == round) sched_yield();
    }
}

int main(int count, char **words) {
    pthread_t worker;
    char byte;
    way = words[1];
    pthread_barrier_init(&barrier, NULL, 2), sem_init(&semaphore, 0, 0);
    if (IS("socket") ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) return 1;
    if (IS("condition")) pthread_mutex_lock(&mutex);
    double end = WALL_NOW + atof(words[2]);
    for (long round = 1; WALL_NOW < end; round++) {
        if (round == 1 || IS("join")) pthread_create(&worker, NULL, work, (void *)round);
        while (prepared != round) sched_yield();
        waiting = round;
        if (IS("join")) pthread_join(worker, NULL);
        if (IS("mutex")) pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
        if (IS("rwlock")) pthread_rwlock_rdlock(&rwlock), pthread_rwlock_unlock(&rwlock);
        if (IS("condition")) pthread_cond_wait(&condition, &mutex);
        if (IS("barrier")) pthread_barrier_wait(&barrier);
        if (IS("semaphore")) sem_wait(&semaphore);
        if (IS("futex")) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, NULL);
        if (IS("poll")) poll(&(struct pollfd){ends[0], POLLIN}, 1, -1);
        if ((IS("pipe") || IS("socket") || IS("poll")) && read(ends[0], &byte, 1) != 1) abort();
        // On a busy machine the worker can miss a whole wait.
        while ((IS("sleep") || IS("timeout")) && seen != round)
            if (IS("sleep") ? usleep(20000) : poll(&(struct pollfd){ends[0], POLLIN}, 1, 20)) abort();
        waiting = 0;
        kymo_progress("round");
    }
}
