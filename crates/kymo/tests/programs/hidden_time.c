// Programs whose time is easy to misplace, chosen by the first argument.
#include "spin.h"
#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>

KEPT void wait_for_disk(void) { usleep(100); STAY; }
KEPT void wait_for_network(void) { usleep(6000); STAY; }

// Many short waits beside a few long ones. It prints the short ones' share of the time.
static void mixed_waits(void) {
    double disk = 0, start = WALL_NOW, now;
    while ((now = WALL_NOW) < start + 1.5) {
        for (int i = 0; i < 10; i++) wait_for_disk();
        disk += WALL_NOW - now;
        wait_for_network();
    }
    printf("%f\n", disk / (now - start));
}

static void print_scheduler_totals(void) {
    long running, queued;
    FILE *totals = fopen("/proc/thread-self/schedstat", "r");
    if (totals && fscanf(totals, "%ld %ld", &running, &queued) == 2) printf("%ld %ld\n", running, queued);
}

static void use_one_cpu(void) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void *hog(void *unused) {
    for (;;) STAY;
    return unused;
}

// The main thread is woken on a CPU that another thread holds, and may not pre-empt it.
static void woken_late(void) {
    pthread_t thread;
    use_one_cpu();
    pthread_create(&thread, NULL, hog, NULL);
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    for (int i = 0; i < 200; i++) usleep(200);
    print_scheduler_totals();
}

static int there[2], back[2];

static void *echo(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) continue;
    return unused;
}

KEPT void rest(void) { usleep(200000); STAY; }

// Two threads hand one CPU back and forth as fast as they can. Then the flood ends.
static void flood_of_switches(void) {
    pthread_t thread;
    char byte = 0;
    use_one_cpu();
    if (pipe(there) || pipe(back) || pthread_create(&thread, NULL, echo, NULL)) exit(1);
    for (int i = 0; i < 150000; i++)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) exit(1);
    rest();
    print_scheduler_totals();
}

KEPT void in_parent(void) { SPIN(0.2); }

int main(int argc, char **argv) {
    if (MODE("mixed-waits")) mixed_waits();
    if (MODE("woken-late")) woken_late();
    if (MODE("flood")) flood_of_switches();
    if (MODE("spin")) SPIN(0.6);
    if (MODE("set-uid-child")) {
        in_parent();
        if (!fork()) _exit(execl("./set-uid", "set-uid", "spin", NULL));
        wait(NULL);
    }
}
