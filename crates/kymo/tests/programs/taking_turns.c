// Two threads that never compete, as in PyTorch's training: one hands over to the other, and waits.
// OpenMP's threads are started and left idle. With an argument, the first only takes a lock that is free.
#include <pthread.h>
#include <semaphore.h>

#define WORK(name, seed)                                                                           \
    __attribute__((noinline)) void name(long steps) {                                              \
        for (long x = seed; steps--;) __asm__ volatile("imul %0, %0; imul %0, %0" : "+r"(x));      \
    }
WORK(forward, 3) WORK(backward, 5)

static sem_t asked, answered;
static int is_locking;

static void *helper(void *unused) {
    for (;;) sem_wait(&asked), backward(is_locking ? 500000 : 12000000), sem_post(&answered);
}

int main(int argc, char **argv) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_t thread;
    is_locking = argc > 1;
#pragma omp parallel num_threads(4)
    forward(1);
    sem_init(&asked, 0, 0), sem_init(&answered, 0, 0), pthread_create(&thread, NULL, helper, NULL);
    for (int round = 0; round < 20; round++) {
        for (int i = 0; is_locking && i < 3000000; i++) pthread_mutex_lock(&lock), pthread_mutex_unlock(&lock);
        forward(is_locking ? 0 : 3000000), sem_post(&asked), sem_wait(&answered);
    }
}
