/* Named regions and marks for Kymo's timeline, and progress points, from C and C++.
 *
 * There is nothing to link, but for -ldl with a glibc older than 2.34. Without Kymo, every call does
 * nothing. Names are UTF-8, and need not outlive the call.
 */
#ifndef KYMO_H
#define KYMO_H

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

/* Internal: Kymo's function of that name, which is looked up once, or null. */
static inline void *kymo_internal_find(void **known, const char *name) {
    void *found = __atomic_load_n(known, __ATOMIC_RELAXED);
    if (!found) {
        /* The null handle is RTLD_DEFAULT, which strict modes do not declare. */
        found = dlsym(NULL, name);
        if (!found) {
            dlerror();
            found = known;
        }
        __atomic_store_n(known, found, __ATOMIC_RELAXED);
    }
    return found == known ? NULL : found;
}

/* Internal. */
static inline void kymo_internal_tell(void *found, const char *name) {
    void (*function)(const char *, size_t);
    if (found) {
        memcpy(&function, &found, sizeof function);
        function(name, name ? strlen(name) : 0);
    }
}

/* Begins a region on this thread. Regions nest. */
static inline void kymo_begin(const char *name) {
    static void *known;
    kymo_internal_tell(kymo_internal_find(&known, "kymo_agent_begin"), name);
}

/* Ends this thread's innermost region. */
static inline void kymo_end(void) {
    static void *known;
    void *found = kymo_internal_find(&known, "kymo_agent_end");
    void (*function)(void);
    if (found) {
        memcpy(&function, &found, sizeof function);
        function();
    }
}

/* Notes an instant. */
static inline void kymo_mark(const char *name) {
    static void *known;
    kymo_internal_tell(kymo_internal_find(&known, "kymo_agent_mark"), name);
}

/* For `kymo causal`: one piece of work is done. */
static inline void kymo_progress(const char *name) {
    static void *known;
    kymo_internal_tell(kymo_internal_find(&known, "kymo_agent_progress"), name);
}

/* For `kymo causal`: a request has come, whose latency matters. */
static inline void kymo_arrive(const char *name) {
    static void *known;
    kymo_internal_tell(kymo_internal_find(&known, "kymo_agent_arrive"), name);
}

/* One of that name has been served, on any thread. */
static inline void kymo_depart(const char *name) {
    static void *known;
    kymo_internal_tell(kymo_internal_find(&known, "kymo_agent_depart"), name);
}

#ifdef __cplusplus
namespace kymo {
/* A region that ends with its scope. */
class region {
  public:
    explicit region(const char *name) { kymo_begin(name); }
    ~region() { kymo_end(); }
    region(const region &) = delete;
    region &operator=(const region &) = delete;
};
} // namespace kymo
#endif

#endif
