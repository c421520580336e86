// Unusual ways to start and to end, chosen by the first argument.
#include "counted.h"
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

volatile long sum;

KEPT void work(void) { COUNT(); sum++; }
KEPT void uncounted(void) { sum++; }
KEPT void handler(int signal) { COUNT(); sum += signal; }
KEPT void at_exit(void) { COUNT(); print_counts(); }

KEPT void *spin(void *unused) {
    for (;;) uncounted();
    return unused;
}

KEPT void *outlive_main(void *unused) {
    usleep(20000);
    work();
    return unused;
}

KEPT __attribute__((constructor)) void starts(int argc, char **argv) {
    COUNT();
    atexit(at_exit);
    work();
    if (MODE("constructor")) exit(3);
}

static void print_inherited_state(void) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strstr(line, "SigBlk") || strstr(line, "SigIgn") || strstr(line, "SigCgt") || strstr(line, "Threads"))
            dprintf(1, "%s", line);
    fclose(status);
    dprintf(1, "%ld files\n", sysconf(_SC_OPEN_MAX));
    DIR *descriptors = opendir("/proc/self/fd");
    for (struct dirent *it; (it = readdir(descriptors));)
        if (atoi(it->d_name) != dirfd(descriptors)) dprintf(1, "%s ", it->d_name);
}

int main(int argc, char **argv) {
    pthread_t thread;
    work();
    if (MODE("state")) print_inherited_state();
    if (MODE("dlopen")) {
        setenv("EXIT_IN_LIBRARY", "1", 1);
        dlopen(argv[2], RTLD_NOW);
    }
    if (MODE("threads")) {
        for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, spin, NULL);
        usleep(20000);
        exit(5);
    }
    if (MODE("main-exits")) {
        pthread_create(&thread, NULL, outlive_main, NULL);
        pthread_exit(NULL);
    }
    if (MODE("_exit")) {
        print_counts();
        _exit(6);
    }
    if (MODE("handlers")) {
        int signals[] = {SIGSEGV, SIGTRAP, SIGPROF, SIGURG, SIGCHLD, SIGTERM, SIGRTMIN};
        for (int i = 0; i < 7; i++) signal(signals[i], handler), raise(signals[i]);
        print_inherited_state();
    }
    printf("%ld\n", sum);
}
