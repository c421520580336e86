// Waits in epoll_wait and nanosleep with no retry, and computes in between, until its input ends.
// It exits with 1 if a wait fails or a result is wrong. A line of input asks whether it is patched.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { POLLING_THREADS = 6 };

static void fail(const char *what) {
    perror(what);
    _exit(1);
}

__attribute__((noinline)) unsigned fib(unsigned n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

// Its first instruction lies across the end of a page, so that its patch takes two writes.
__asm__(".text; .balign 4096; .skip 4094, 0xcc; .globl straddling; .type straddling, @function;"
        "straddling: .cfi_startproc; movl $7, %eax; addl $1000, %eax; subl $1000, %eax; ret; .cfi_endproc;"
        ".size straddling, . - straddling");
int straddling(void);

static void compute(void) {
    static volatile unsigned five = 5;
    if (fib(five) != 5 || straddling() != 7) fail("a wrong result");
}

static void *poll_for_ever(void *timeout) {
    struct epoll_event event;
    for (int queue = epoll_create1(0);; compute())
        if (epoll_wait(queue, &event, 1, (long)timeout) != 0) fail("epoll_wait");
}

static void *sleep_for_ever(void *unused) {
    for (;; compute())
        if (nanosleep(&(struct timespec){0, 1000000}, NULL) != 0) fail("nanosleep");
}

int main(void) {
    unsigned char original[8];
    memcpy(original, (void *)straddling, sizeof original);
    pthread_t thread;
    for (long i = 0; i < POLLING_THREADS; i++) pthread_create(&thread, NULL, poll_for_ever, (void *)(i % 2 ? -1L : 5L));
    pthread_create(&thread, NULL, sleep_for_ever, NULL);
    dprintf(1, "ready\n");
    char line[16];
    while (read(0, line, sizeof line) > 0)
        dprintf(1, memcmp(original, (void *)straddling, sizeof original) ? "patched\n" : "original\n");
    compute();
    // Threads whose waits were interrupted get the time to notice.
    if (nanosleep(&(struct timespec){0, 1000000}, NULL) != 0) fail("nanosleep");
    return 0;
}
