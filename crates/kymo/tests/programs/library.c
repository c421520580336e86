// A library whose constructor makes calls, and exits if asked to.
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) void in_library(void) { fputs("calls in_library 1\n", stderr); }

__attribute__((constructor)) void library_starts(void) {
    in_library();
    if (getenv("EXIT_IN_LIBRARY")) exit(4);
}
