// The second source of main.c's program. It reaches the header by another path.
#include "../namesakes/shared.h"

#ifndef FACTOR
#define FACTOR 3
#endif

__attribute__((noinline)) static void helper(void) { WORK(FACTOR * STEPS); }

void other(void) {
    helper();
    in_header();
    inlined();
}
