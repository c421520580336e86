/* The progress points of rocprofiler-systems. Each macro brings its own semicolon. */
#ifndef ROCPROFSYS_CAUSAL_H_
#define ROCPROFSYS_CAUSAL_H_

#ifndef ROCPROFSYS_CAUSAL_ENABLED
#define ROCPROFSYS_CAUSAL_ENABLED 1
#endif

#if ROCPROFSYS_CAUSAL_ENABLED
#include "user.h"

#define KYMO_INTERNAL_QUOTE(text) #text
#define KYMO_INTERNAL_TEXT_OF(macro) KYMO_INTERNAL_QUOTE(macro)
#ifndef ROCPROFSYS_CAUSAL_LABEL
#define ROCPROFSYS_CAUSAL_LABEL __FILE__ ":" KYMO_INTERNAL_TEXT_OF(__LINE__)
#endif

#define ROCPROFSYS_CAUSAL_PROGRESS rocprofsys_user_progress(ROCPROFSYS_CAUSAL_LABEL);
#define ROCPROFSYS_CAUSAL_PROGRESS_NAMED(label) rocprofsys_user_progress(label);
#define ROCPROFSYS_CAUSAL_BEGIN(label) rocprofsys_user_push_region(label);
#define ROCPROFSYS_CAUSAL_END(label) rocprofsys_user_pop_region(label);
#else
#define ROCPROFSYS_CAUSAL_PROGRESS
#define ROCPROFSYS_CAUSAL_PROGRESS_NAMED(label)
#define ROCPROFSYS_CAUSAL_BEGIN(label)
#define ROCPROFSYS_CAUSAL_END(label)
#endif

#endif
