// held_up handler|default ring|planning LIBRARY: stops its recorder, and has the agent wait for it
// while SIGINT is pending. A child stands in for a recorder that is slow but alive, by advancing its
// heartbeat. It prints "interrupted" if the handler runs, and SIGKILL ends it if nothing does.
#define _GNU_SOURCE
#include <dlfcn.h>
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

static void *find_header(void) {
    char line[512];
    void *header = NULL;
    for (FILE *maps = fopen("/proc/self/maps", "r"); !header && fgets(line, sizeof line, maps);)
        if (strstr(line, "/memfd:kymo ") && strstr(line, " 00000000 ")) sscanf(line, "%p", &header);
    return header;
}

static void keep_waiting(volatile uint64_t *heartbeat, pid_t program, pid_t recorder) {
    for (int step = 0; getppid() == program; step++) {
        ++*heartbeat;
        if (step == 20) kill(program, SIGINT);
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
    kill(recorder, SIGSTOP);
    // The agent does not see this kind of fork, so the child does not join.
    if (syscall(SYS_fork) == 0) keep_waiting(header, program, recorder);
    if (!strcmp(argv[2], "planning")) dlopen(argv[3], RTLD_NOW);
    for (;;) kymo_mark("step");
}
