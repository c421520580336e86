// A polling control loop with an exact period: sense() for 30% of each, and then act().
// The period is 1 ms. With the argument `random`, it is drawn from 0.1 to 12.8 ms.
#include "truth.h"

#include <sys/random.h>

FUNCTION void sense(long deadline) {
    while (clock_ns(CLOCK_MONOTONIC) < deadline) WORK(1);
}

FUNCTION void act(long deadline) {
    while (clock_ns(CLOCK_MONOTONIC) < deadline) WORK(1);
}

// Each doubling of the period is as likely as any other.
static long random_period(void) {
    unsigned draws[2];
    check(getrandom(draws, sizeof draws, 0) == sizeof draws, "getrandom");
    long shortest = 100000L << draws[0] % 7;
    return shortest + draws[1] % shortest;
}

int main(int argc, char **argv) {
    long period = argc > 1 && strcmp(argv[1], "random") == 0 ? random_period() : 1000000;
    for (long start = clock_ns(CLOCK_MONOTONIC); truth_running(); start += period) {
        MEASURE(sense, start + period * 3 / 10);
        MEASURE(act, start + period);
    }
    truth_finish("[]");
}
