// Preloaded into `kymo collective`, it plants a fault, on a GPU or the stand-in. FAULT is one of:
//   copy      each copy of 77777 bytes lacks its last
//   store     each kernel of all ranks is followed by a wrong byte 77776 in rank 1's result
//   link      no copy reaches rank 1
//   error     a copy of 77777 bytes fails
//   death     from such a copy on, its rank's kernels and copies are dropped
//   hang      from such a copy on, its rank's stream never seems to get anywhere
//   absence   from the second measured operation on, a kernel of all ranks lacks the last rank
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))
enum { NOT_READY = 600, LAUNCH_FAILED = 719 };

// Each rank has one allocation, which begins with its result.
static size_t second_start, second_bytes;
static void *stricken, *stricken_event;

static int has_fault(const char *fault) { return !strcmp(getenv("FAULT"), fault); }

int cuMemAlloc_v2(size_t *start, size_t bytes) {
    static int count;
    int status = REAL(cuMemAlloc_v2)(start, bytes);
    if (++count == 2) second_start = *start, second_bytes = bytes;
    return status;
}

int cuMemcpyDtoDAsync_v2(size_t to, size_t from, size_t bytes, void *stream) {
    if (bytes == 77777 && has_fault("error")) return LAUNCH_FAILED;
    if (bytes == 77777) stricken = stream, bytes -= has_fault("copy");
    if (stream == stricken && has_fault("death")) return 0;
    if (to - second_start < second_bytes && has_fault("link")) return 0;
    return REAL(cuMemcpyDtoDAsync_v2)(to, from, bytes, stream);
}

int cuLaunchKernel(void *kernel, int x, int y, int z, int tx, int ty, int tz, int shared, void *stream,
                   void *arguments, void *extra) {
    if (stream == stricken && has_fault("death")) return 0;
    return REAL(cuLaunchKernel)(kernel, x, y, z, tx, ty, tz, shared, stream, arguments, extra);
}

int cuLaunchCooperativeKernel(void *kernel, int x, int y, int z, int tx, int ty, int tz, int shared,
                              void *stream, void *arguments) {
    static int count;
    // The self-test has one too.
    y -= ++count > 2 && has_fault("absence");
    int status = REAL(cuLaunchCooperativeKernel)(kernel, x, y, z, tx, ty, tz, shared, stream, arguments);
    int (*set)(size_t, int, size_t, void *) = dlsym(RTLD_NEXT, "cuMemsetD8Async");
    // The data of checks has only odd bytes, and zeros after it.
    return !status && has_fault("store") ? set(second_start + 77776, 2, 1, stream) : status;
}

int cuEventRecord(void *event, void *stream) {
    if (stream == stricken) stricken_event = event;
    return REAL(cuEventRecord)(event, stream);
}

int cuEventQuery(void *event) {
    return event == stricken_event && has_fault("hang") ? NOT_READY : REAL(cuEventQuery)(event);
}
