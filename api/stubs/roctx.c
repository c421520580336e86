// ROCTx with no profiler behind it. Kymo's agent wraps the calls that come here.
#define _GNU_SOURCE
#include <rocprofiler-sdk-roctx/roctx.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local int depth;
static _Atomic roctx_range_id_t last_range;

void roctxMarkA(const char *message) {}
int roctxRangePushA(const char *message) { return depth++; }
int roctxRangePop(void) { return depth > 0 ? --depth : -1; }
roctx_range_id_t roctxRangeStartA(const char *message) { return ++last_range; }
void roctxRangeStop(roctx_range_id_t id) {}

uint32_t roctx_version_major(void) { return 4; }
uint32_t roctx_version_minor(void) { return 1; }

int roctxProfilerResume(roctx_thread_id_t thread) { return 0; }
int roctxProfilerPause(roctx_thread_id_t thread) { return 0; }
int roctxNameOsThread(const char *name) { return 0; }
int roctxNameHsaAgent(const char *name, const struct hsa_agent_s *agent) { return 0; }
int roctxNameHipDevice(const char *name, int device) { return 0; }
int roctxNameHipStream(const char *name, const struct ihipStream_t *stream) { return 0; }

int roctxGetThreadId(roctx_thread_id_t *thread) {
    if (!thread) return -1;
    *thread = syscall(SYS_gettid);
    return 0;
}
