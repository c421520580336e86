// Six pooled threads take jobs of 20 µs to 20 ms, which arrive at random moments.
#include "truth.h"

#include <pthread.h>
#include <semaphore.h>

enum { WORKERS = 6 };

static sem_t jobs;
static int is_closed;

FUNCTION void touch_cache(void) { WORK(20); }

FUNCTION void resize_icon(void) { WORK(400); }

FUNCTION void resize_photo(void) { WORK(3000); }

FUNCTION void build_album(void) { WORK(20000); }

static void *worker(void *unused) {
    for (;;) {
        sem_wait(&jobs);
        if (__atomic_load_n(&is_closed, __ATOMIC_ACQUIRE)) return unused;
        int kind = rand() % 200;
        if (kind == 0)
            MEASURE(build_album);
        else if (kind < 8)
            MEASURE(resize_photo);
        else if (kind < 60)
            MEASURE(resize_icon);
        else
            MEASURE(touch_cache);
    }
}

int main(void) {
    sem_init(&jobs, 0, 0);
    pthread_t threads[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        check(pthread_create(&threads[i], NULL, worker, NULL) == 0, "pthread_create");
    while (truth_running()) {
        sem_post(&jobs);
        usleep(rand() % 700);
    }
    __atomic_store_n(&is_closed, 1, __ATOMIC_RELEASE);
    for (int i = 0; i < WORKERS; i++) sem_post(&jobs);
    for (int i = 0; i < WORKERS; i++) pthread_join(threads[i], NULL);
    truth_finish("[]");
}
