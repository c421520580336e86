// A program that is written for AMD's tools: rocprofiler-systems' user API, and ROCTx.
#include <pthread.h>
#include <rocprofiler-sdk-roctx/roctx.h>
#include <rocprofiler-systems/causal.h>
#include <rocprofiler-systems/user.h>
#include <stdio.h>

static rocprofsys_user_callbacks_t former;
static int intercepted;

__attribute__((noinline)) void work(void) { __asm__ volatile("nop; nop; nop; nop; nop; nop; nop; nop; nop; nop"); }
static void *stop_range(void *id) { return roctxRangeStop(*(roctx_range_id_t *)id), work(), NULL; }

static int own_push(const char *name) {
    intercepted++;
    return former.push_region ? former.push_region(name) : 0;
}

int main(void) {
    int32_t size = -12;
    double share = 0.5;
    rocprofsys_annotation_t notes[] = {{"size", ROCPROFSYS_I32, &size}, {"share", ROCPROFSYS_FP64, &share}, {"mode", ROCPROFSYS_STRING, "it's fast"}};
    fprintf(stderr, "status %d\n", rocprofsys_user_push_annotated_region("annotated", notes, 3));
    rocprofsys_user_pop_region("annotated");

    rocprofsys_user_callbacks_t own = ROCPROFSYS_USER_CALLBACKS_INIT;
    own.push_region = own_push;
    rocprofsys_user_configure(ROCPROFSYS_USER_UNION_CONFIG, own, &former);
    rocprofsys_user_push_region("first"), rocprofsys_user_push_region("second");
    rocprofsys_user_pop_region("first"), rocprofsys_user_pop_region("second");
    ROCPROFSYS_CAUSAL_PROGRESS_NAMED("progress")

    work();
    rocprofsys_user_stop_trace();
    work();
    ROCPROFSYS_CAUSAL_BEGIN("while stopped") ROCPROFSYS_CAUSAL_END("while stopped")
    pthread_t other;
    roctx_range_id_t range = roctxRangeStart("handed on");
    pthread_create(&other, NULL, stop_range, &range), pthread_join(other, NULL);
    rocprofsys_user_start_trace();
    work();

    printf("%d", roctxRangePush("outer"));
    printf(" %d", roctxRangePush("inner"));
    roctxRangePop(), roctxRangePop();
    roctxProfilerResume(0), roctxMark("resumed"), roctxProfilerPause(0);
    printf(" %d\n", intercepted);
}
