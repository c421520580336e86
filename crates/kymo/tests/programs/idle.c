// Children that have nothing to record, or nothing until later. Build it with -DMARKS for the latter.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef MARKS
#include "../../../../api/include/kymo.h"
#endif

// Prints whether this process has joined the recorder, which gives it a memory file of its own.
static void print_state(void) {
    char line[512];
    int has_joined = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) has_joined |= strstr(line, "/memfd:kymo ") != NULL;
    dprintf(1, has_joined ? "joined\n" : "idle\n");
}

// Waits until the pipe's other end is closed in every process.
static void wait_for_close(int pipe[2]) {
    char byte;
    close(pipe[1]);
    while (read(pipe[0], &byte, 1) > 0) {}
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "endings")) {
        if (!fork()) print_state(), _exit(3);
        wait(NULL);
        if (!fork()) execl(argv[0], argv[0], "child", NULL);
        wait(NULL);
        if (!fork()) usleep(300000), raise(SIGKILL);
        wait(NULL);
        return 0;
    }
    if (!strcmp(mode, "crowd")) {
        int gate[2];
        if (pipe(gate)) return 1;
        for (int i = 0; i < atoi(argv[2]); i++)
            if (!fork()) wait_for_close(gate), _exit(5);
        close(gate[1]);
        while (wait(NULL) > 0) {}
        return 0;
    }
    if (!strcmp(mode, "scribble")) {
        char line[512];
        volatile unsigned char *table = NULL;
        FILE *maps = fopen("/proc/self/maps", "r");
        while (!table && fgets(line, sizeof line, maps))
            if (strstr(line, "/memfd:kymo-")) sscanf(line, "%p", &table);
        if (!table) return 1;
        // Small numbers are valid states. The children wake the recorder.
        for (int round = 0; round < 20; round++) {
            for (int i = 0; i < 1 << 15; i++) table[i] = rand() % 4 ? rand() % 4 : rand();
            if (!fork()) _exit(0);
            wait(NULL);
            usleep(2000);
        }
        return 0;
    }
#ifdef MARKS
    if (!fork()) {
        print_state();
        if (!strcmp(mode, "another-user") && geteuid() == 0 && setuid(65534)) _exit(1);
        if (!strcmp(mode, "no-files")) setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
        kymo_begin("late");
        kymo_end();
        _exit(6);
    }
    wait(NULL);
    print_state();
    return 0;
#else
    print_state();
    return 4;
#endif
}
