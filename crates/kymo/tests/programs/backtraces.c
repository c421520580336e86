// Traced signal handlers that interrupt traced code anywhere, and unwind from there.
#include "counted.h"
#include <execinfo.h>
#include <signal.h>
#include <sys/time.h>

static void *outermost;
static volatile int interruptions, broken;

KEPT int depth_here(void **last) {
    COUNT();
    void *frames[64];
    int depth = backtrace(frames, 64);
    *last = frames[depth - 1];
    return depth;
}

// Counted from the end of a handler, which on a slow machine would otherwise leave no time for the rest.
#define INTERRUPT_SOON() setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 100}}, NULL)

KEPT void handler(int signal) {
    COUNT();
    void *last;
    depth_here(&last);
    broken += last != outermost;
    interruptions += signal == SIGALRM;
    INTERRUPT_SOON();
}

KEPT long leaf(long n) { COUNT(); return n * 3; }
// Its entry window ends in a call.
__attribute__((noinline)) long bare(long n) { return leaf(n) + 1; }
KEPT long middle(long n) { COUNT(); return bare(n) + bare(n + 1); }
KEPT int nested(int n) { COUNT(); return (n ? nested(n - 1) : depth_here(&outermost)) ^ broken; }

int main(void) {
    printf("depth %d\n", nested(0));
    signal(SIGALRM, handler);
    INTERRUPT_SOON();
    for (volatile long sum = 0; interruptions < 600;) sum += middle(sum & 7);
    signal(SIGALRM, SIG_IGN);
    printf("broken %d\n", broken);
    print_counts();
}
