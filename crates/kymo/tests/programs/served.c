// As under PyTorch: the main thread works, another launches kernels for it, and a third waits to be told of the end.
#include <pthread.h>
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

void start_driver(const char *), launch(const char *);
static sem_t asked, done;
static int bell[2];

__attribute__((noinline)) void prepare(double seconds) {
    for (clock_t end = clock() + seconds * CLOCKS_PER_SEC; clock() < end;)
        for (volatile int step = 0; step < 100000; step++);
}

static void *launcher(void *unused) {
    for (;;) sem_wait(&asked), launch("backward"), sem_post(&done);
}

static void *listener(void *byte) {
    if (read(bell[0], byte, 1) == 1) prepare(0.005);
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    char byte = 0;
    start_driver("a"), sem_init(&asked, 0, 0), sem_init(&done, 0, 0);
    if (pipe(bell) || pthread_create(threads, NULL, launcher, NULL) || pthread_create(threads + 1, NULL, listener, &byte)) return 1;
    for (int i = 0; i < 10; i++) launch("forward"), prepare(0.1), sem_post(&asked), sem_wait(&done);
    return write(bell[1], "", 1) != 1 || pthread_join(threads[1], NULL);
}
