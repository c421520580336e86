/* The user API of rocprofiler-systems. Link with -lrocprof-sys-user.
 *
 * Without a profiler, calls do nothing and return ROCPROFSYS_USER_ERROR_NO_BINDING.
 */
#ifndef ROCPROFSYS_USER_H_
#define ROCPROFSYS_USER_H_

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* These switch the tracing of functions, for this thread and those that start later. */
int rocprofsys_user_start_trace(void);
int rocprofsys_user_stop_trace(void);
/* These do so for this thread alone. */
int rocprofsys_user_start_thread_trace(void);
int rocprofsys_user_stop_thread_trace(void);

/* A pop ends the innermost region of its name. */
int rocprofsys_user_push_region(const char *name);
int rocprofsys_user_pop_region(const char *name);
int rocprofsys_user_push_annotated_region(const char *name, rocprofsys_annotation_t *annotations, size_t count);
int rocprofsys_user_pop_annotated_region(const char *name, rocprofsys_annotation_t *annotations, size_t count);

/* A unit of work is done. */
int rocprofsys_user_progress(const char *name);
int rocprofsys_user_annotated_progress(const char *name, rocprofsys_annotation_t *annotations, size_t count);

/* `former` may be null. */
int rocprofsys_user_configure(rocprofsys_user_configure_mode_t mode, rocprofsys_user_callbacks_t callbacks,
                              rocprofsys_user_callbacks_t *former);
int rocprofsys_user_get_callbacks(rocprofsys_user_callbacks_t *callbacks);
const char *rocprofsys_user_error_string(int error);

#ifdef __cplusplus
}
#endif

#endif
