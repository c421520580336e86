// self_limits MODE: limits its own memory, and then works within those limits.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "../../../../api/include/kymo.h"

enum { MIB = 1 << 20, THREADS = 20 };

static void steps(int count) {
    for (int i = 0; i < count; i++) {
        kymo_begin("step");
        kymo_end();
    }
}

static pthread_barrier_t all_alive;

static void *work(void *unused) {
    steps(100);
    pthread_barrier_wait(&all_alive);
    return NULL;
}

static void run_threads(void) {
    pthread_t threads[THREADS];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 32 << 10);
    pthread_barrier_init(&all_alive, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], &small, work, NULL)) exit(2);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static size_t status_bytes(const char *key) {
    char line[256];
    size_t kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, key, strlen(key))) kib = atol(line + strlen(key));
    fclose(status);
    return kib << 10;
}

// Locks all its memory under a limit that has little to spare beyond `size`, which is its own without Kymo.
static int lock_near_limit(size_t size) {
    enum { SPARE = 256 << 10 };
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){size + SPARE, size + SPARE});
    if (mlockall(MCL_CURRENT | MCL_FUTURE)) return 1;
    steps(200000);
    size_t locked = status_bytes("VmLck:");
    if (locked < size - SPARE) return 2;
    if (mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) return 3;
    if (status_bytes("VmLck:") != locked + 4096) return 4;
    // A limit that is too low for the program itself must still be refused.
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){size / 2, size / 2});
    return mlockall(MCL_CURRENT) ? 0 : 5;
}

int main(int argc, char **argv) {
    size_t wanted = MIB;
    steps(1);
    if (!strcmp(argv[1], "size")) return printf("%zu", status_bytes("VmSize:")) < 0;
    if (!strcmp(argv[1], "near-limit")) return lock_near_limit(atol(argv[2]));
    if (!strcmp(argv[1], "address-space")) {
        setrlimit(RLIMIT_AS, &(struct rlimit){64 * MIB, 64 * MIB});
        wanted = 48 * MIB;
    } else if (!strcmp(argv[1], "address-space-for-valgrind")) {
        setrlimit(RLIMIT_AS, &(struct rlimit){512 * MIB, 512 * MIB});
        wanted = 256 * MIB;
    } else if (!strcmp(argv[1], "no-address-space")) {
        setrlimit(RLIMIT_AS, &(struct rlimit){0, 0});
        steps(200000);
        return 0;
    } else if (mlockall(MCL_CURRENT | MCL_FUTURE)) {
        perror("mlockall");
        return 1;
    }
    run_threads();
    // Enough to go round a whole ring.
    steps(200000);
    return mmap(NULL, wanted, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ? 3 : 0;
}
