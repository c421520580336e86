// Unwinds from every instruction of some cramped functions, by the CPU's trap flag. Which
// instructions a timer can interrupt depends on the CPU.
#include "counted.h"
#include <execinfo.h>
#include <signal.h>
#include <ucontext.h>

enum { TRAP_FLAG = 0x100 };

static void *outermost;
static volatile int is_stepping, steps, broken;
static volatile long sink;

KEPT void *last_frame(void) {
    void *frames[64];
    return frames[backtrace(frames, 64) - 1];
}

KEPT void on_step(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    broken += last_frame() != outermost;
    steps++;
    // A step would restart the probe for ever, so the `call [rip + slot]` to it is skipped.
    if (!memcmp((void *)registers[REG_RIP], "\xff\x15", 2)) registers[REG_RIP] += 6;
    registers[REG_EFL] &= ~TRAP_FLAG;
    registers[REG_EFL] |= is_stepping ? TRAP_FLAG : 0;
}

KEPT long leaf(long n) { return sink += n; }
KEPT long bare(long n) { return leaf(n) + 1; }
KEPT long saving(long n) { return leaf(n) + n; }
KEPT long wrapper(long n) { sink = n * 1000003; return ~bare(n); }
KEPT long tiny(long n) { return n; }
KEPT long roomy(long n) {
    volatile long slots[20] = {n};
    return leaf(slots[0]) * tiny(slots[1]);
}
KEPT long looping(long n) {
    do sink = n;
    while (--n > 0);
    return n;
}
KEPT long either(long n) { return n & 1 ? saving(n) : n & 2 ? -wrapper(n) : 0; }

int main(void) {
    outermost = last_frame();
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    is_stepping = 1;
    raise(SIGTRAP);
    for (long n = 0; n < 4; n++) sink = roomy(n) + looping(n) + either(n) + bare(n);
    is_stepping = 0;
    printf("stepped %d, broken %d\n", steps > 100, broken);
}
