// A polling control loop with a period of exactly 1 ms: sense() for 30% of each, and then act().
#include "truth.h"

FUNCTION void sense(long deadline) {
    while (clock_ns(CLOCK_MONOTONIC) < deadline) WORK(1);
}

FUNCTION void act(long deadline) {
    while (clock_ns(CLOCK_MONOTONIC) < deadline) WORK(1);
}

int main(void) {
    for (long start = clock_ns(CLOCK_MONOTONIC); truth_running(); start += 1000000) {
        MEASURE(sense, start + 300000);
        MEASURE(act, start + 1000000);
    }
    truth_finish("[]");
}
