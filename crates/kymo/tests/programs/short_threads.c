// Starts threads that end at once, three at a time. One of each three records nothing.
#include <pthread.h>
#include <stddef.h>

#include "../../../../api/include/kymo.h"

static void *work(void *name) {
    if (name) kymo_mark(name);
    return NULL;
}

int main(void) {
    for (int round = 0; round < 500; round++) {
        pthread_t threads[3];
        for (int i = 0; i < 3; i++)
            if (pthread_create(&threads[i], NULL, work, i == round % 3 ? NULL : "step")) return 1;
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    }
}
