// Two static functions are called `helper`. The one in other.c has three times the work.
#include "shared.h"

volatile unsigned long sink;

// One step more, or GCC would fold it into `in_header`.
__attribute__((noinline)) static void helper(void) { WORK(STEPS + 1); }

__attribute__((noinline)) static void split(void) {
    WORK(STEPS);
#include "included.h"
}

int main(void) {
    for (int round = 0; round < 30; round++) {
        helper();
        in_header();
        inlined();
        split();
        other();
    }
}
