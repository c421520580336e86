// longjmp, and siglongjmp out of a handler that runs on a signal stack above the main frames.
#include "counted.h"
#include <setjmp.h>
#include <signal.h>

static jmp_buf target;
static sigjmp_buf signal_target;
volatile int steps;

KEPT void dive(int depth) {
    COUNT();
    if (depth == 0) longjmp(target, 1);
    if (depth > 0) dive(depth - 1);
    steps--;
}

KEPT void landed(void) { COUNT(); steps++; }
KEPT void in_handler(void) { COUNT(); steps++; }

KEPT void handler(int signal) {
    COUNT();
    in_handler();
    if (signal == SIGUSR2) siglongjmp(signal_target, 1);
}

KEPT void interrupted(int signal) { COUNT(); raise(signal); steps++; }

KEPT void one_round(int i) {
    COUNT();
    if (!setjmp(target)) dive(i % 4);
    landed();
    if (!sigsetjmp(signal_target, 1)) interrupted(i % 2 ? SIGUSR1 : SIGUSR2);
    landed();
    steps++;
}

int main(void) {
    char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGUSR2, &action, NULL);
    for (int i = 0; i < 2000; i++) one_round(i);
    printf("%d\n", steps);
    print_counts();
}
