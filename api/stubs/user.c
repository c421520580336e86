// The user library of rocprofiler-systems: a table of callbacks, which Kymo's agent fills.
#include <rocprofiler-systems/user.h>

static rocprofsys_user_callbacks_t table;

#define PLAIN(X, name) X(name, (void), ())
#define NAMED(X, name) X(name, (const char *text), (text))
#define ANNOTATED(X, name) X(name, (const char *text, rocprofsys_annotation_t *all, size_t count), (text, all, count))
#define CALLBACKS(X)                                                                               \
    PLAIN(X, start_trace) PLAIN(X, stop_trace) PLAIN(X, start_thread_trace)                        \
    PLAIN(X, stop_thread_trace) NAMED(X, push_region) NAMED(X, pop_region) NAMED(X, progress)      \
    ANNOTATED(X, push_annotated_region) ANNOTATED(X, pop_annotated_region)                         \
    ANNOTATED(X, annotated_progress)

#define DEFINE(name, parameters, arguments)                                                        \
    int rocprofsys_user_##name parameters {                                                        \
        if (!table.name) return ROCPROFSYS_USER_ERROR_NO_BINDING;                                  \
        return table.name arguments ? ROCPROFSYS_USER_ERROR_INTERNAL : ROCPROFSYS_USER_SUCCESS;    \
    }
CALLBACKS(DEFINE)

#define MERGE(name, parameters, arguments)                                                         \
    if (mode == ROCPROFSYS_USER_INTERSECT_CONFIG)                                                  \
        table.name = table.name == callbacks.name ? table.name : NULL;                             \
    else if (mode == ROCPROFSYS_USER_REPLACE_CONFIG || callbacks.name)                             \
        table.name = callbacks.name;

int rocprofsys_user_configure(rocprofsys_user_configure_mode_t mode, rocprofsys_user_callbacks_t callbacks,
                              rocprofsys_user_callbacks_t *former) {
    if (former) *former = table;
    if ((unsigned)mode >= ROCPROFSYS_USER_CONFIGURE_MODE_LAST) return ROCPROFSYS_USER_ERROR_INVALID_CATEGORY;
    CALLBACKS(MERGE)
    return ROCPROFSYS_USER_SUCCESS;
}

int rocprofsys_user_get_callbacks(rocprofsys_user_callbacks_t *callbacks) {
    if (!callbacks) return ROCPROFSYS_USER_ERROR_BAD_VALUE;
    *callbacks = table;
    return ROCPROFSYS_USER_SUCCESS;
}

const char *rocprofsys_user_error_string(int error) {
    switch (error) {
    case ROCPROFSYS_USER_SUCCESS: return "no error";
    case ROCPROFSYS_USER_ERROR_NO_BINDING: return "no profiler is running";
    case ROCPROFSYS_USER_ERROR_BAD_VALUE: return "an argument is not valid";
    case ROCPROFSYS_USER_ERROR_INVALID_CATEGORY: return "the mode is not known";
    case ROCPROFSYS_USER_ERROR_INTERNAL: return "the callback has failed";
    default: return "an unknown error";
    }
}
