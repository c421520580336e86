// An audio loop wakes for each 64 frames at 44.1 kHz, which is every 1.451 ms. Its three stages and
// the wake-up take close to 1 ms together, the usual sampling period.
#include "truth.h"

FUNCTION void decode_block(void) { WORK(240); }

FUNCTION void add_reverb(void) { WORK(650); }

FUNCTION void mix_down(void) { WORK(100); }

int main(void) {
    long deadline = clock_ns(CLOCK_MONOTONIC);
    while (truth_running()) {
        MEASURE(decode_block);
        MEASURE(add_reverb);
        MEASURE(mix_down);
        deadline += 64 * 1000000000L / 44100;
        struct timespec until = {deadline / 1000000000, deadline % 1000000000};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
    truth_finish("[]");
}
