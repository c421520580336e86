/* ROCTx's ranges and marks. Link with -lroctx64. Without a profiler, nothing is recorded. */
#ifndef ROCTX_H_
#define ROCTX_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint64_t roctx_range_id_t;

void roctxMarkA(const char *message);
/* Both return the level of the range, from zero. A pop without a push returns a negative number. */
int roctxRangePushA(const char *message);
int roctxRangePop(void);
/* Any thread may stop these, in any order. */
roctx_range_id_t roctxRangeStartA(const char *message);
void roctxRangeStop(roctx_range_id_t id);

uint32_t roctx_version_major(void);
uint32_t roctx_version_minor(void);

#define roctxMark(message) roctxMarkA(message)
#define roctxRangePush(message) roctxRangePushA(message)
#define roctxRangeStart(message) roctxRangeStartA(message)

#ifdef __cplusplus
}
#endif

#endif
