// no_clock strict|tsc: forbids itself to read the time-stamp counter, and then records.
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../../../api/include/kymo.h"

__attribute__((noinline)) static void step(void) { kymo_mark("mark"); }

int main(int argc, char **argv) {
    int is_strict = !strcmp(argv[1], "strict");
    step();
    if (is_strict ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) : prctl(PR_SET_TSC, PR_TSC_SIGSEGV)) return 2;
    for (int i = 0; i < 5000; i++) step();
    if (write(1, "worked\n", 7) != 7) return 3;
    if (is_strict) syscall(SYS_exit, 0);
}
