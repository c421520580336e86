// Each function uses a known amount of one thing, by the kernel's own account.
#include "spin.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define BYTES (32 << 20)
static char *memory, buffer[1 << 20];

static long microseconds(int in_kernel) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    struct timeval time = in_kernel ? usage.ru_stime : usage.ru_utime;
    return time.tv_sec * 1000000 + time.tv_usec;
}

KEPT void compute(void) {
    for (long end = microseconds(0) + 30000; microseconds(0) < end;)
        for (volatile int turn = 0; turn < 1000000; turn++) {}
}

KEPT void copy(int zeros) {
    for (long end = microseconds(1) + 30000; microseconds(1) < end;)
        if (read(zeros, buffer, sizeof buffer) < 0) abort();
}

KEPT void reserve(void) { memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
KEPT void fill(void) { memset(memory, 1, BYTES); STAY; }

int main(void) {
    compute(), copy(open("/dev/zero", O_RDONLY)), reserve();
    // So that filling it raises the resident size, and not its peak.
    memset(memory, 1, BYTES), madvise(memory, BYTES, MADV_DONTNEED);
    fill();
}
