// Adds to cupti_stand_in.c the functions by which CUPTI 13.3 and later serve several subscribers, with
// the refusals that CUPTI 13.5 gave on a GPU. Only the subscriber that is called Kymo gets records.
#define cuptiUnsubscribe unsubscribe_unversioned
#define cuptiSubscribe_v2 subscribe_v2_of_the_header
#include "cupti_stand_in.c"
#undef cuptiUnsubscribe
#undef cuptiSubscribe_v2

enum { KYMO = 1, TOOL = 2, THREAD_ID_TYPE = 21 };
typedef struct { size_t size; const char *name; size_t old_name[2]; uint8_t allows_others; } Parameters;

static int tool_has_kinds;
static void (*complete_v2)(uint8_t *, size_t, size_t, void *);
static void complete_as_v2(CUcontext context, uint32_t stream, uint8_t *start, size_t bytes, size_t valid) { complete_v2(start, bytes, valid, 0); }

int cuptiSubscribe_v2(long *handle, CUpti_CallbackFunc function, void *data, Parameters *parameters) {
    // Kymo's clock stays registered until CUPTI is finalised, so it shows that generations are mixed.
    if (now != wall_time || !parameters->allows_others) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *handle = parameters->name && !strcmp(parameters->name, "Kymo") ? KYMO : TOOL;
    if (*handle == KYMO) subscriber = function;
    return 0;
}
int cuptiUnsubscribe(long handle) { return handle == TOOL ? 0 : unsubscribe_unversioned(0); }

int cuptiActivitySetAttribute_v2(long handle, int attribute, size_t *size, int *value) {
    if (attribute == THREAD_ID_TYPE) return thread_id_type = *value, 0;
    return tool_has_kinds || kinds[KIND(CONCURRENT_KERNEL)] || kinds[KIND(MEMORY2)] ? CUPTI_ERROR_NOT_COMPATIBLE : 0;
}
int cuptiActivityRegisterCallbacks_v2(long handle, void *a, void *b) { return lend = a, complete_v2 = b, complete = complete_as_v2, 0; }
int cuptiActivityEnable_v2(long handle, int kind) { return handle == TOOL ? tool_has_kinds = 1, 0 : cuptiActivityEnable(kind); }
int cuptiActivityEnableAndDump_v2(long handle, int kind) { return cuptiActivityEnable_v2(handle, kind); }
int cuptiActivityDisable_v2(long handle, int kind) { return handle == TOOL ? tool_has_kinds = 0 : cuptiActivityDisable(kind); }
int cuptiActivityEnableRuntimeApi_v2(long handle, int id, uint8_t on) { return cuptiActivityEnableRuntimeApi(id, on); }
int cuptiActivityEnableDriverApi_v2(long handle, int id, uint8_t on) { return 0; }
int cuptiActivityGetNextRecord_v2(long handle, uint8_t *start, size_t bytes, CUpti_Activity **record) { return cuptiActivityGetNextRecord(start, bytes, record); }
int cuptiActivityGetNumDroppedRecords_v2(long handle, void *context, int stream, size_t *count) { return cuptiActivityGetNumDroppedRecords(0, 0, count); }
