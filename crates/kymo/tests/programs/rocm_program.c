// A stand-in for a ROCm program. It starts the SDK as rocprofiler-register does where it sees a tool.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *nothing(void *it) { return it; }

// With an argument, it also sets its group, for which libc waits for every thread.
int main(int argc, char **argv) {
    // A real runtime has started threads by now, and libc treats the first one differently.
    pthread_t thread;
    if (argc > 1) pthread_create(&thread, NULL, nothing, NULL), pthread_join(thread, NULL);
    int (*announce)(const char *, long, long, void *, long) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    if (dlsym(RTLD_DEFAULT, "rocprofiler_configure") && announce("hip", 0, 0, NULL, 0)) return 1;
    void (*play)(void) = dlsym(RTLD_DEFAULT, "stand_in_play");
    if (play) play();
    if (argc > 1 && setgid(getgid())) return 1;
    puts("done");
}
