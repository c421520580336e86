// With NAME, a library whose one function has that name. Without, a program that loads each
// library that it is given at the same address, runs it, and unloads it.
#include "spin.h"

#ifndef SECONDS
// Long enough for its samples to be counted though a hypervisor stalls the CPU for 100 ms.
#define SECONDS 0.8
#endif

#ifdef NAME

KEPT void NAME(void) { WORK(SECONDS); }
void run(void) { NAME(); STAY; }
KEPT __attribute__((constructor)) void on_load(void) { STAY; }
#ifdef HUGE
__asm__(".text; .skip 500000000");
#endif
#else
#include <dlfcn.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        // Anything but a path is a command.
        if (argv[i][0] != '.') {
            fflush(stdout);
            if (system(argv[i])) return 1;
            continue;
        }
        void *library = dlopen(argv[i], RTLD_NOW);
        void (*run)(void) = dlsym(library, "run");
        if (getenv("ONCE_LOADED") && system(getenv("ONCE_LOADED"))) return 1;
        printf("%p\n", run);
        run();
        dlclose(library);
    }
}
#endif
