// About 80% of the CPU time is in the kernel, which fills a buffer from /dev/zero.
#include "truth.h"

#include <fcntl.h>

static char buffer[1 << 22];

FUNCTION void read_input(int file) {
    for (int i = 0; i < 8; i++) check(read(file, buffer, sizeof buffer) > 0, "read");
}

FUNCTION void compute(long microseconds) { WORK(microseconds); }

int main(void) {
    int file = open("/dev/zero", O_RDONLY);
    check(file >= 0, "open");
    // Only root is sure to get samples in the kernel, which say whose time it is.
    int is_root = geteuid() == 0;
    while (truth_running()) {
        long start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        read_input(file);
        long reading = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
        if (is_root) truth_add("read_input", reading);
        MEASURE(compute, reading / 4000);
    }
    truth_finish("[]");
}
