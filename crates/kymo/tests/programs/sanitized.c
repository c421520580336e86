// Threads that a mutex orders, which a sanitizer finds no fault with. With an argument, they race.
#include <pthread.h>
#include <stdio.h>

#include "../../../../api/include/kymo.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int guarded;
volatile int unguarded;

__attribute__((noinline)) void *work(void *races) {
    for (int i = 0; i < 1000; i++) {
        kymo_begin("step");
        pthread_mutex_lock(&mutex);
        guarded++;
        pthread_mutex_unlock(&mutex);
        kymo_end();
    }
    if (races) unguarded++;
    return NULL;
}

int main(int argc, char **argv) {
    // Later threads take over the rings of earlier ones.
    for (int round = 0; round < 5; round++) {
        pthread_t threads[2];
        for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, argv[1]);
        for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    }
    printf("%d\n", guarded);
}
