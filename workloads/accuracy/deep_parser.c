// Two passes go down the same recursion, with 3 to 30 KiB of stack, and work at its bottom. Only
// the outermost and innermost frames tell the passes apart.
#include "truth.h"

FUNCTION void read_token(void) { WORK(150); }

FUNCTION void fold_constant(void) { WORK(450); }

FUNCTION int descend(int depth, int folds) {
    volatile char locals[128];
    locals[0] = depth;
    if (depth > 0)
        descend(depth - 1, folds);
    else if (folds)
        MEASURE(fold_constant);
    else
        MEASURE(read_token);
    return locals[0];
}

FUNCTION int parse_file(int depth) { return descend(depth, 0) + 1; }

FUNCTION int optimise_file(int depth) { return descend(depth, 1) + 1; }

int main(void) {
    while (truth_running()) {
        int depth = 20 + rand() % 170;
        MEASURE(parse_file, depth);
        MEASURE(optimise_file, depth);
        usleep(200);
    }
    truth_finish("[\"parse_file;read_token\", \"optimise_file;fold_constant\"]");
}
