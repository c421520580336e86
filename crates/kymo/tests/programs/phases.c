// Programs with a known course in time, chosen by the first argument.
#include "spin.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

static volatile long sum;

KEPT void tick(void) { usleep(10000); STAY; }
KEPT void burn(void) { SPIN(0.01); }
KEPT void early(void) { tick(); STAY; }
KEPT void late(void) { burn(); STAY; }
KEPT void last_words(void) { raise(SIGSEGV); STAY; }
KEPT void *sleeper(void *it) { pause(); return it; }

// Another thread makes one call during each step, and one after it.
static pthread_barrier_t turn;
KEPT void in_step(void) { sum++; }
KEPT void between_steps(void) { sum++; }
static void meet(void) { pthread_barrier_wait(&turn), pthread_barrier_wait(&turn); }
KEPT void step(void) { meet(); burn(); STAY; }

KEPT void *helper(void *it) {
    for (int i = 0; i < 20; i++) {
        pthread_barrier_wait(&turn);
        i % 2 ? between_steps() : in_step();
        pthread_barrier_wait(&turn);
    }
    return it;
}

KEPT void hot(void) { COUNT(); sum++; }
KEPT void slow(void) { COUNT(); SPIN(0.0003); }
KEPT void hot_around(int turn) { COUNT(); if (turn % 20000 == 0) slow(); hot(); STAY; }

KEPT void touch(void) {
    char *memory = mmap(NULL, 20 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, 20 << 20, MADV_NOHUGEPAGE);
    memset(memory, 1, 20 << 20);
    STAY;
}

KEPT void *measured(void *it) {
    for (int i = 0; i < 10; i++) tick(), burn();
    return it;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (MODE("ticks")) {
        pid_t child = fork();
        for (double end = WALL_NOW + atof(argv[2]); WALL_NOW < end;) child ? tick() : burn();
        wait(NULL);
    }
    if (MODE("sleep-then-burn")) {
        for (int i = 0; i < 50; i++) tick();
        for (int i = 0; i < 60; i++) burn();
    }
    if (MODE("steps")) {
        pthread_barrier_init(&turn, NULL, 2);
        pthread_create(&thread, NULL, helper, NULL);
        early();
        for (int i = 0; i < 10; i++) step(), meet(), tick();
        pthread_join(thread, NULL);
    }
    if (MODE("crash")) {
        pthread_create(&thread, NULL, sleeper, NULL);
        for (int i = 0; i < 100; i++) early();
        for (int i = 0; i < 80; i++) late();
        last_words();
    }
    if (MODE("hot"))
        for (int i = 0; i < atoi(argv[2]); i++) hot_around(i);
    if (MODE("measured")) {
        touch();
        pthread_create(&thread, NULL, measured, NULL);
        pthread_join(thread, NULL);
        for (int file = 3; file < 4096; file++) close(file);
        tick();
    }
    print_counts();
}
