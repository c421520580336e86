// A stand-in for a ROCm program. It starts the SDK as rocprofiler-register does where it sees a tool.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    int (*announce)(const char *, long, long, void *, long) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    if (dlsym(RTLD_DEFAULT, "rocprofiler_configure") && announce("hip", 0, 0, NULL, 0)) return 1;
    void (*play)(void) = dlsym(RTLD_DEFAULT, "stand_in_play");
    if (play) play();
    // It waits for every thread, and so for Kymo's own.
    if (setgid(getgid())) return 1;
    puts("done");
}
