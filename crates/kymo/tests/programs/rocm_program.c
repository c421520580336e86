// A stand-in for a ROCm program, with the parts of HIP, HSA and rocprofiler-register that start the SDK.
// Its arguments are steps, which it takes in order. Without any, it takes `hip hsa play`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int hsa_init(void) __attribute__((weak));

static void *nothing(void *argument) { return argument; }

// Hands a runtime's table to the SDK as rocprofiler-register does, and says whether a tool took it.
static int announce(const char *runtime, void *table) {
    int (*set_table)(const char *, long, long, void **, long) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    return dlsym(RTLD_DEFAULT, "rocprofiler_configure") && set_table(runtime, 0, 0, &table, 1) == 0;
}

// Returns in the child. The parent waits for that, and then goes on after the step `parent`.
static char **fork_and_wait(char **step) {
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) return alarm(30), step;
    int status;
    if (waitpid(child, &status, 0) != child || status != 0) exit(1);
    while (strcmp(*step, "parent")) step++;
    return step;
}

#define IS(word) (!strcmp(*step, word))

int main(int argc, char **argv) {
    static char compiler_table, hip_table, hsa_table;
    pthread_t thread;
    for (char **step = argc > 1 ? argv + 1 : (char *[]){"hip", "hsa", "play", NULL}; *step; step++) {
        // A real runtime has started threads by now, and libc treats the first one differently.
        if (IS("thread")) pthread_create(&thread, NULL, nothing, NULL), pthread_join(thread, NULL);
        // HIP announces this table as the first library with kernels is loaded.
        if (IS("load-kernels")) announce("hip_compiler", &compiler_table);
        if (IS("hip")) announce("hip", &hip_table);
        if (IS("hsa") && !announce("hsa", &hsa_table) && getenv("HSA_TOOLS_LIB")) puts("HSA loads its own tools");
        if (IS("hsa_init") && hsa_init()) return 1;
        if (IS("play")) {
            void (*play)(void) = dlsym(RTLD_DEFAULT, "stand_in_play");
            if (play) play();
        }
        if (IS("dlopen") && !dlopen(*++step, RTLD_NOW | RTLD_GLOBAL)) return 1;
        // libc waits for every thread to do the same.
        if (IS("set-group") && setgid(getgid())) return 1;
        if (IS("exec")) step++, execl(*step, *step, NULL);
        if (IS("_exit")) _exit(0);
        if (IS("parent")) exit(0);
        if (IS("fork")) step = fork_and_wait(step);
    }
    puts("done");
}
