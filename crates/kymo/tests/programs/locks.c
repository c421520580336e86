// The main thread waits 100 ms for the thread "holder" on each kind of object.
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_spinlock_t spin;
static pthread_barrier_t barrier;
static sem_t held, passed;

static void hold(void) { sem_post(&held), usleep(100000); }

static void *holder(void *unused) {
    pthread_setname_np(pthread_self(), "holder");
    pthread_mutex_lock(&mutex), hold(), pthread_mutex_unlock(&mutex), sem_wait(&passed);
    pthread_rwlock_wrlock(&shared), hold(), pthread_rwlock_unlock(&shared), sem_wait(&passed);
    pthread_rwlock_rdlock(&shared), hold(), pthread_rwlock_unlock(&shared), sem_wait(&passed);
    pthread_spin_lock(&spin), hold(), pthread_spin_unlock(&spin), sem_wait(&passed);
    hold(), pthread_cond_signal(&condition), sem_wait(&passed);
    hold(), pthread_barrier_wait(&barrier);
    return NULL;
}

// It ends in a wrapper, by unwinding.
static void *cancelled(void *unused) { return pthread_join(*(pthread_t *)unused, NULL), NULL; }

int main(void) {
    pthread_t other, self = pthread_self();
    void *result;
    pthread_spin_init(&spin, 0), pthread_barrier_init(&barrier, NULL, 2);
    sem_init(&held, 0, 0), sem_init(&passed, 0, 0);
    pthread_create(&other, NULL, holder, NULL);
#define TURN(...) sem_wait(&held), __VA_ARGS__, sem_post(&passed)
    TURN(pthread_mutex_lock(&mutex));
    TURN(pthread_rwlock_rdlock(&shared), pthread_rwlock_unlock(&shared));
    TURN(pthread_rwlock_wrlock(&shared), pthread_rwlock_unlock(&shared));
    TURN(pthread_spin_lock(&spin), pthread_spin_unlock(&spin));
    TURN(pthread_cond_wait(&condition, &mutex), pthread_mutex_unlock(&mutex));
    TURN(pthread_barrier_wait(&barrier));
    pthread_join(other, NULL);
    for (int i = 0; i < 1000; i++) pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);

    pthread_create(&other, NULL, cancelled, &self);
    usleep(20000), pthread_cancel(other), pthread_join(other, &result);
    printf("%d\n", result == PTHREAD_CANCELED);
}
