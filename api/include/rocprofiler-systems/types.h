/* The types of rocprofiler-systems' user library. */
#ifndef ROCPROFSYS_TYPES_H_
#define ROCPROFSYS_TYPES_H_

#include <stddef.h>

#include "categories.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int (*rocprofsys_trace_func_t)(void);
typedef int (*rocprofsys_region_func_t)(const char *);
typedef int (*rocprofsys_annotated_region_func_t)(const char *, rocprofsys_annotation_t *, size_t);

/* What each call leads to. A profiler fills it. */
typedef struct rocprofsys_user_callbacks {
    rocprofsys_trace_func_t start_trace, stop_trace, start_thread_trace, stop_thread_trace;
    rocprofsys_region_func_t push_region, pop_region, progress;
    rocprofsys_annotated_region_func_t push_annotated_region, pop_annotated_region, annotated_progress;
} rocprofsys_user_callbacks_t;

#define ROCPROFSYS_USER_CALLBACKS_INIT {NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL}

typedef enum ROCPROFSYS_USER_CONFIGURE_MODE {
    /* Entries that are not null replace the present ones. */
    ROCPROFSYS_USER_UNION_CONFIG,
    /* All do. */
    ROCPROFSYS_USER_REPLACE_CONFIG,
    /* Entries that differ become null. */
    ROCPROFSYS_USER_INTERSECT_CONFIG,
    ROCPROFSYS_USER_CONFIGURE_MODE_LAST
} rocprofsys_user_configure_mode_t;

typedef enum ROCPROFSYS_USER_ERROR {
    ROCPROFSYS_USER_SUCCESS,
    ROCPROFSYS_USER_ERROR_NO_BINDING,
    ROCPROFSYS_USER_ERROR_BAD_VALUE,
    ROCPROFSYS_USER_ERROR_INVALID_CATEGORY,
    ROCPROFSYS_USER_ERROR_INTERNAL,
    ROCPROFSYS_USER_ERROR_LAST
} rocprofsys_user_error_t;

#ifdef __cplusplus
}
#endif

#endif
