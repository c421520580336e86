// A program with a GPU profiler of its own, on cupti_stand_in.c. Usage: tool STYLE [LIBRARY]
//
// With LIBRARY, it finds CUPTI's functions by dlsym on that file's handle. It profiles twice, and
// prints what it saw. The styles follow real tools:
//   finalizing  uses CUPTI's default clock, and finalises CUPTI each time, as JAX and Proton do
//   lingering   uses the time-stamp counter, and never unsubscribes, as torch.profiler does
//   straggling  is like that, and its buffers and Kymo's come back only after CUPTI has changed hands
//   sharing     uses the _v2 functions, and allows other subscribers
#define _GNU_SOURCE
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

void start_driver(const char *), launch(const char *), keep_next_buffer(void), return_kept_buffer(void);
int is_recording_launches(void);

static void *library;
static int is_lingering, is_straggling, kernels, in_time, with_own_thread_id;
static uint64_t began;
static uint32_t launcher;

#define CUPTI(name, ...) check(#name, (library ? (__typeof__(&cupti##name))dlsym(library, "cupti" #name) : cupti##name)(__VA_ARGS__))
#define CUPTI_V2(name, ...) check(#name, ((int (*)())dlsym(library, "cupti" #name "_v2"))(__VA_ARGS__))

static void check(const char *function, int status) {
    if (status) printf("%s gives error %d\n", function, status), exit(0);
}

static uint64_t own_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return is_lingering ? __rdtsc() : now.tv_sec * 1000000000ul + now.tv_nsec;
}

static void on_event(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *details) { puts("an event that was not asked for"); }
static void lend(uint8_t **buffer, size_t *bytes, size_t *most) { *buffer = malloc(*bytes = 1 << 16), *most = 0; }

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid) {
    for (CUpti_Activity *record = NULL; !cuptiActivityGetNextRecord(buffer, valid, &record);) {
        if (record->kind == CUPTI_ACTIVITY_KIND_RUNTIME) {
            with_own_thread_id += ((CUpti_ActivityAPI *)record)->threadId == launcher;
        } else {
            uint64_t start = ((CUpti_ActivityKernel9 *)record)->start;
            kernels++, in_time += began <= start && start <= own_clock() + 100;
        }
    }
    free(buffer);
}

static void *launch_and_wait(void *barrier) {
    launcher = pthread_self();
    for (int i = 0; i < 5; i++) launch("during");
    pthread_barrier_wait(barrier), pthread_barrier_wait(barrier);
    return NULL;
}

// Kymo takes CUPTI back a moment after a tool is done. This waits for that, if Kymo is there.
static void await_kymo(void) {
    for (int i = 0; i < 10000 && getenv("CUDA_INJECTION64_PATH") && !is_recording_launches(); i++) usleep(1000);
}

static void profile(int is_first) {
    static CUpti_SubscriberHandle handle;
    CUPTI(GetTimestamp, &began);
    if (!is_lingering && own_clock() - began > 1000000000) puts("cuptiGetTimestamp has another clock");
    if (is_first || !is_lingering) {
        CUPTI(Subscribe, &handle, on_event, NULL);
        if (is_lingering) CUPTI(ActivityRegisterTimestampCallback, own_clock);
        CUPTI(ActivityRegisterCallbacks, lend, take_back);
    }
    began = own_clock(), kernels = in_time = with_own_thread_id = 0;
    CUPTI(ActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    CUPTI(ActivityEnable, CUPTI_ACTIVITY_KIND_RUNTIME);
    if (is_straggling && is_first) return_kept_buffer();
    if (is_straggling) keep_next_buffer();
    pthread_t thread;
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, launch_and_wait, &barrier), pthread_barrier_wait(&barrier);
    CUPTI(ActivityDisable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    CUPTI(ActivityDisable, CUPTI_ACTIVITY_KIND_RUNTIME);
    // The tool is not done until it has its buffer back, however long that takes.
    usleep(150000);
    CUPTI(ActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    if (is_straggling) await_kymo(), return_kept_buffer();
    pthread_barrier_wait(&barrier), pthread_join(thread, NULL);
    if (!is_lingering) CUPTI(Unsubscribe, handle), CUPTI(Finalize);
    printf("%d kernels, %d in time, %d calls\n", kernels, in_time, with_own_thread_id);
}

static void profile_beside_others(void) {
    enum { TIMESTAMP_CALLBACK = 22 };
    struct { size_t size, names[3]; uint8_t allows_others; } parameters = {sizeof parameters, .allows_others = 1};
    CUpti_SubscriberHandle handle;
    uint64_t (*clock)(void) = own_clock;
    CUPTI_V2(Subscribe, &handle, on_event, NULL, &parameters);
    // Kymo joins meanwhile, and must make way again.
    await_kymo();
    CUPTI_V2(ActivitySetAttribute, handle, TIMESTAMP_CALLBACK, &(size_t){sizeof clock}, &clock);
    CUPTI_V2(ActivityEnable, handle, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, NULL);
    await_kymo();
    for (int i = 0; i < 5; i++) launch("during");
    CUPTI_V2(ActivityDisable, handle, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, NULL);
    CUPTI(Unsubscribe, handle);
    puts("shared");
}

int main(int argc, char **argv) {
    is_straggling = !strcmp(argv[1], "straggling");
    is_lingering = is_straggling || !strcmp(argv[1], "lingering");
    if (is_straggling) keep_next_buffer();
    start_driver("a");
    if (argc > 2) library = dlopen(argv[2], RTLD_NOW | RTLD_LOCAL);
    Dl_info owner;
    if (library && (!dladdr(dlsym(library, "cuptiUnsubscribe"), &owner) || !strstr(owner.dli_fname, "libcupti")))
        puts("a function is not in libcupti");
    for (int i = 0; i < 3; i++) launch("before");
    for (int session = 0; session < 2; session++) {
        strcmp(argv[1], "sharing") ? profile(session == 0) : profile_beside_others();
        await_kymo();
        for (int i = 0; i < 2; i++) launch("after");
    }
}
