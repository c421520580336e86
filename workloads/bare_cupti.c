// The least that CUPTI can cost: kernels, copies and their launches are recorded and thrown away.
// Build: nvcc -O2 -shared -Xcompiler -fPIC bare_cupti.c -lcupti; name it in CUDA_INJECTION64_PATH.
#include <cupti.h>
#include <stdlib.h>
#include <string.h>
#include <x86intrin.h>

static uint64_t ticks(void) { return __rdtsc(); }

static void lend(uint8_t **buffer, size_t *bytes, size_t *max_records) {
    *buffer = malloc(*bytes = 1 << 20);
    *max_records = 0;
}

static void discard(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t used) {
    free(buffer);
}

static int is_launch(CUpti_CallbackDomain domain, uint32_t id) {
    const char *name;
    if (cuptiGetCallbackName(domain, id, &name) || !name) return 0;
    return strstr(name, "Launch") || strstr(name, "Memcpy") || strstr(name, "Memset");
}

int InitializeInjection(void) {
    if (cuptiActivityRegisterTimestampCallback(ticks) || cuptiActivityRegisterCallbacks(lend, discard) ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) || cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET))
        abort();
    for (uint32_t id = 1; id < 2048; id++) {
        if (is_launch(CUPTI_CB_DOMAIN_RUNTIME_API, id)) cuptiActivityEnableRuntimeApi(id, 1);
        if (is_launch(CUPTI_CB_DOMAIN_DRIVER_API, id)) cuptiActivityEnableDriverApi(id, 1);
    }
    return 1;
}
