// Programs that wait in known places, chosen by the first argument. They print what they measure.
#include "spin.h"
#include <alloca.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile int interruptions, is_over;

KEPT void wait_for_lock(void) {
    double start = WALL_NOW;
    pthread_mutex_lock(&mutex);
    printf("%f\n", WALL_NOW - start);
}
KEPT void *waiter(void *unused) { wait_for_lock(); return unused; }
KEPT void hold_lock(void) { sleep(1); pthread_mutex_unlock(&mutex); STAY; }

// Leaves the return addresses of direct and indirect calls in the memory that the next call's array will cover.
KEPT void litter(int depth) {
    void (*volatile by_pointer)(int) = litter;
    if (depth % 2) litter(depth - 1);
    else if (depth) by_pointer(depth - 1);
    STAY;
}
KEPT void wait_under_array(int bytes) {
    *(volatile char *)alloca(bytes) = 0;
    usleep(200000);
    STAY;
}

KEPT void short_wait(void) { usleep(300); STAY; }
KEPT void shorter_wait(void) { usleep(50); STAY; }

KEPT void *busy(void *unused) { SPIN(0.3); return unused; }

// Each call gets no second try, and says so if it fails or ends early.
#define WHOLE(call)                                                                                \
    do {                                                                                           \
        SPIN(0.003);                                                                               \
        double start = WALL_NOW;                                                                   \
        if ((call) != 0 || WALL_NOW - start < 0.005) printf("interrupted: %s\n", #call);           \
    } while (0)

KEPT void *sleep_whole(void *unused) {
    struct epoll_event event;
    for (int i = 0, set = epoll_create(1); i < 25; i++) {
        WHOLE(poll(NULL, 0, 5));
        WHOLE(epoll_wait(set, &event, 1, 5));
        WHOLE(nanosleep(&(struct timespec){0, 5000000}, NULL));
    }
    pthread_exit(unused);
}

static void count_signal(int signal) { interruptions++; }

int main(int argc, char **argv) {
    pthread_t thread;
    if (MODE("mutex")) {
        pthread_mutex_lock(&mutex);
        pthread_create(&thread, NULL, waiter, NULL);
        hold_lock();
        pthread_join(thread, NULL);
    }
    if (MODE("array")) usleep(1), litter(50), wait_under_array(1000);
    if (MODE("short")) {
        double longer = 0, start = WALL_NOW, end;
        while ((end = WALL_NOW) < start + 2.5) short_wait(), longer += WALL_NOW - end, shorter_wait();
        printf("%f\n", longer / (end - start));
    }
    if (MODE("compete")) {
        cpu_set_t one = {0};
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        pthread_create(&thread, NULL, busy, NULL);
        busy(NULL);
        pthread_join(thread, NULL);
    }
    if (MODE("whole")) {
        pthread_create(&thread, NULL, busy, NULL);
        pthread_create(&thread, NULL, sleep_whole, NULL);
        sleep_whole(NULL);
    }
    if (MODE("own-handler")) {
        signal(SIGURG, count_signal);
        pthread_create(&thread, NULL, busy, NULL);
        busy(NULL);
        pthread_join(thread, NULL);
        printf("%d\n", interruptions);
    }
}
