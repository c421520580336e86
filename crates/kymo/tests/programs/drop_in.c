// A little of everything that rocprofiler-systems can record, by the words of its command line.
#include "spin.h"
#include <dlfcn.h>
#include <pthread.h>

#define NOPS(count) __asm__ volatile(".rept " #count "; nop; .endr")

#ifdef LIBRARY
KEPT void in_library(void) { NOPS(5000); }
#else
void in_library(void);
static pthread_barrier_t barrier;

KEPT void small(void) { NOPS(10); }
KEPT void medium(void) { NOPS(200); small(); NOPS(8); }
KEPT void large(void) { NOPS(5000); medium(); NOPS(8); }
KEPT void unused(void) { NOPS(10); }
KEPT void looping(int turns) { while (turns--) { NOPS(100); small(); STAY; } }
KEPT void late(void) { NOPS(10); }

static inline __attribute__((always_inline)) void inlined(void) { WORK(0.04); }
KEPT void burn(void) { inlined(); }
KEPT void *other_burn(void *it) { WORK(0.04); return it; }
KEPT void nap(void) { usleep(300000); STAY; }
KEPT void touch(void) { memset(sbrk(8 << 20), 1, 8 << 20); NOPS(8); }
KEPT void *worker(void *it) { return pthread_barrier_wait(&barrier), small(), it; }

static void runtimes(void) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
    pthread_spinlock_t spin;
    pthread_t threads[2];
    pthread_spin_init(&spin, 0), pthread_barrier_init(&barrier, NULL, 2);
    pthread_mutex_lock(&mutex), pthread_rwlock_rdlock(&shared), pthread_spin_lock(&spin);
    for (int i = 0; i < 2; i++) pthread_create(threads + i, NULL, worker, NULL);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
#pragma omp parallel num_threads(1)
    NOPS(1);
    // As Kokkos 3 finds its tool.
    char *tool = getenv("KOKKOS_PROFILE_LIBRARY");
    if (!tool) return;
    void *library = dlopen(tool, RTLD_NOW);
    ((void (*)(const char *))dlsym(library, "kokkosp_push_profile_region"))("kokkos_step");
    ((void (*)(void))dlsym(library, "kokkosp_pop_profile_region"))();
}

int main(int argc, char **argv) {
    pthread_t thread;
    large(), looping(3), in_library();
    for (; argc > 1; argc--, argv++) {
        if (MODE("runtimes")) runtimes();
        if (MODE("burn")) pthread_create(&thread, NULL, other_burn, NULL), burn(), pthread_join(thread, NULL);
        if (MODE("nap")) nap(), late();
        if (MODE("touch")) touch();
        if (MODE("serve")) for (puts("ready"), fflush(stdout); getchar() != EOF;) small();
        if (MODE("fail")) return 7;
        if (argv[1][0] == '=') puts(getenv(argv[1] + 1) ?: "unset");
    }
}
#endif
