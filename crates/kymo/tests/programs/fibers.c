// Fibers that yield from inside traced calls, move between threads, and end through uc_link.
#include "counted.h"
#include <pthread.h>
#include <ucontext.h>

enum { FIBERS = 3, STACK = 1 << 16, YIELDS = 200 };
static ucontext_t scheduler, fibers[FIBERS];
volatile long sum;

KEPT void yield(int id) { COUNT(); swapcontext(&fibers[id], &scheduler); sum += id; }
KEPT void step(int id) { COUNT(); yield(id); sum = sum * 3 % 1000003; }

KEPT void fiber(int id) {
    COUNT();
    for (int i = 0; i < YIELDS; i++) step(id);
    sum++;
}

KEPT void resume(int id) { COUNT(); swapcontext(&scheduler, &fibers[id]); sum++; }

KEPT void *resume_all(void *result) {
    COUNT();
    for (int id = 0; id < FIBERS; id++) resume(id);
    return result;
}

int main(void) {
    static char in_data[STACK];
    char in_own_stack[STACK];
    char *stacks[] = {in_data, in_own_stack, malloc(STACK)};
    for (int generation = 0; generation < 2; generation++) {
        for (int id = 0; id < FIBERS; id++) {
            getcontext(&fibers[id]);
            fibers[id].uc_stack = (stack_t){.ss_sp = stacks[id], .ss_size = STACK};
            fibers[id].uc_link = &scheduler;
            makecontext(&fibers[id], (void (*)(void))fiber, 1, id);
        }
        for (int i = 0; i <= YIELDS; i++) {
            pthread_t thread;
            if (i % 10 != 5) resume_all(NULL);
            else if (!pthread_create(&thread, NULL, resume_all, NULL)) pthread_join(thread, NULL);
        }
    }
    printf("%ld\n", sum);
    print_counts();
}
