// held_up handler|default|own-thread|other-thread|earlier ring|planning LIBRARY:
// stops its recorder, and has the agent wait for it
// while SIGINT is pending. A child stands in for a recorder that is slow but alive, by advancing its
// heartbeat. It prints "interrupted" if the handler runs, and SIGKILL ends it if nothing does.
// With own-thread, the handler only asks the program to end.
// With other-thread, the signal also goes to the recorder, as Ctrl-C does. A second thread then runs
// a handler that asks the first to end. With earlier, the recorder takes the signal before the wait begins.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../../../api/include/kymo.h"

// Far longer than the agent may hold a signal back, and far shorter than its waits.
enum { MAX_SECONDS = 15 };

static void on_interrupt(int signal) {
    if (write(1, "interrupted\n", 12) == 12) _exit(0);
}

static volatile sig_atomic_t must_end;

static void ask_to_end(int signal) { must_end = 1; }

static void *rest(void *unused) {
    for (;;) pause();
}

static void *find_header(void) {
    char line[512];
    void *header = NULL;
    for (FILE *maps = fopen("/proc/self/maps", "r"); !header && fgets(line, sizeof line, maps);)
        if (strstr(line, "/memfd:kymo ") && strstr(line, " 00000000 ")) sscanf(line, "%p", &header);
    return header;
}

static void keep_waiting(volatile uint64_t *heartbeat, pid_t program, pid_t recorder, int is_for_both) {
    for (int step = 0; getppid() == program; step++) {
        ++*heartbeat;
        if (step == 20) kill(program, SIGINT);
        if (step == 20 && is_for_both) kill(recorder, SIGINT);
        if (step == 100 * MAX_SECONDS) kill(program, SIGKILL);
        usleep(10000);
    }
    kill(recorder, SIGCONT);
    _exit(0);
}

int main(int argc, char **argv) {
    void *header = find_header();
    if (madvise(header, 4096, MADV_DOFORK)) return 1;
    pid_t program = getpid(), recorder = getppid();
    if (!strcmp(argv[1], "handler")) signal(SIGINT, on_interrupt);
    if (!strcmp(argv[1], "own-thread")) signal(SIGINT, ask_to_end);
    int has_other_thread = !strcmp(argv[1], "other-thread");
    int is_earlier = !strcmp(argv[1], "earlier");
    if (has_other_thread || is_earlier) {
        signal(SIGINT, ask_to_end);
        pthread_create(&(pthread_t){0}, NULL, rest, NULL);
    }
    if (is_earlier) {
        // The recorder passes the signal on only after it has noted it.
        kill(recorder, SIGINT);
        while (!must_end) usleep(1000);
        usleep(200000);
        must_end = 0;
    }
    kill(recorder, SIGSTOP);
    // The agent does not see this kind of fork, so the child does not join.
    if (syscall(SYS_fork) == 0) keep_waiting(header, program, recorder, has_other_thread);
    if (!strcmp(argv[2], "planning")) dlopen(argv[3], RTLD_NOW);
    while (!must_end) kymo_mark("step");
    on_interrupt(SIGINT);
}
