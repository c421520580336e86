// Legal things that few programs do. Each mode prints "done" if it has come through.
#include "spin.h"
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_t first;

KEPT void fiber(void) { pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex); STAY; }
KEPT void after_vforks(void) { WORK(0.2); }

// The next page is not readable, as where the next fiber's guard lies.
static void run_fiber(void) {
    char *stack = mmap(NULL, 65 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + (64 << 12), 4096, PROT_NONE);
    ucontext_t own, other;
    getcontext(&other);
    other.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 64 << 12}, other.uc_link = &own;
    makecontext(&other, fiber, 0), swapcontext(&own, &other);
}

static void *load_after_main(void *path) {
    pthread_join(first, NULL), usleep(50000);
    exit(!dlopen(path, RTLD_NOW) || puts("done") < 0);
}

static void *run_commands(void *unused) {
    for (int turn = 0; turn < 50; turn++)
        if (system("test \"$OWN\" = kept")) exit(1);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[4];
    if (MODE("fiber")) run_fiber();
    if (MODE("vfork")) {
        for (double end = CPU_NOW + 0.2; CPU_NOW < end; wait(NULL))
            if (!vfork()) _exit(0);
        after_vforks();
    }
    if (MODE("load-after-main")) first = pthread_self(), pthread_create(threads, NULL, load_after_main, argv[2]), pthread_exit(NULL);
    // The recorder's socket is in the old network namespace.
    if (MODE("load-cut-off") && (unshare(CLONE_NEWUSER | CLONE_NEWNET) || !dlopen(argv[2], RTLD_NOW))) return 1;
    if (MODE("commands")) {
        clearenv(), setenv("OWN", "kept", 1);
        for (int i = 0; i < 4; i++) pthread_create(threads + i, NULL, run_commands, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    }
    puts("done");
}
