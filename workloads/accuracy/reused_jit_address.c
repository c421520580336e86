// Generated code at one address is named jit_first in the perf map, and later jit_second.
#include "truth.h"

// dec %rdi; jnz to the start; ret
static const unsigned char COUNT_DOWN[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};

int main(void) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    check(map != NULL, "fopen");
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *code = mmap(NULL, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(code != MAP_FAILED, "mmap");

    const char *names[] = {"jit_first", "jit_second"};
    for (int i = 0; i < 2; i++) {
        memcpy(code, COUNT_DOWN, sizeof COUNT_DOWN);
        fprintf(map, "%lx %zx %s\n", (unsigned long)code, sizeof COUNT_DOWN, names[i]);
        fflush(map);
        while (truth_total_ns() < TRUTH_CPU_NS / 2 * (i + 1))
            MEASURE_AS(names[i], ((void (*)(long))code)(2000000));
    }
    truth_finish("[]");
}
