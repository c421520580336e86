/* ROCTx as rocprofiler-sdk has it. Link with -lrocprofiler-sdk-roctx. */
#ifndef ROCPROFILER_SDK_ROCTX_H_
#define ROCPROFILER_SDK_ROCTX_H_

#include "../roctracer/roctx.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef uint64_t roctx_thread_id_t;
struct hsa_agent_s;
struct ihipStream_t;

/* With `kymo run --profiler-api`, these two open and close a window for all threads. */
int roctxProfilerResume(roctx_thread_id_t thread);
int roctxProfilerPause(roctx_thread_id_t thread);
int roctxGetThreadId(roctx_thread_id_t *thread);

/* Kymo does not use these names. */
int roctxNameOsThread(const char *name);
int roctxNameHsaAgent(const char *name, const struct hsa_agent_s *agent);
int roctxNameHipDevice(const char *name, int device);
int roctxNameHipStream(const char *name, const struct ihipStream_t *stream);

#ifdef __cplusplus
}
#endif

#endif
