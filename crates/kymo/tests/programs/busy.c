// Eight threads compute and check their results, while timer signals interrupt them and other
// threads wait. Each line of input is answered with whether the code in memory is that of the file.
#include "spin.h"
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>

#define CHECK(it) ((it) ? (void)0 : (dprintf(1, "failed: " #it "\n"), _exit(1)))
typedef unsigned long word;
static volatile int is_over, timeouts;

KEPT word mix(word it) { return it % 3 ? it * 31 + 7 : it >> 1; }
KEPT double scale(double it) { return it * 0.5 + 1; }
KEPT word fib(int n) { return n < 2 ? mix(n) : fib(n - 1) + mix(fib(n - 2)); }

KEPT word compute(void) {
    double real = 1;
    word result = 0;
    errno = EDOM;
    for (int i = 0; i < 200; i++) {
        switch (result % 6) {
        case 0: result += fib(6); break;
        case 1: result ^= mix(i); break;
        case 2: real = scale(real + i); break;
        case 3: result *= 5; break;
        case 4: result -= i; break;
        }
        result += real + 1;
    }
    return result + *(volatile int *)&errno;
}

// It stays long enough to be found in the middle.
KEPT void on_timer(int signal) {
    int saved = errno;
    for (int i = 0; i < 3; i++) compute();
    errno = saved;
}

KEPT void *work(void *expected) {
    while (!is_over) CHECK(compute() == (word)expected);
    return NULL;
}

KEPT void *wait_whole(void *kind) {
    struct epoll_event event;
    int set = epoll_create1(0);
    while (!is_over) {
        double began = WALL_NOW;
        switch ((long)kind) {
        case 0: CHECK(epoll_wait(set, &event, 1, 300) == 0); timeouts++; break;
        case 1: CHECK(poll(NULL, 0, 300) == 0); break;
        case 2: CHECK(usleep(300000) == 0); break;
        }
        CHECK(WALL_NOW - began >= 0.3);
    }
    return NULL;
}

static int is_changed(struct dl_phdr_info *program, size_t size, void *changed) {
    int file = open("/proc/self/exe", O_RDONLY);
    for (const ElfW(Phdr) *it = program->dlpi_phdr; it < program->dlpi_phdr + program->dlpi_phnum; it++) {
        if (it->p_type != PT_LOAD || !(it->p_flags & PF_X)) continue;
        char bytes[it->p_filesz];
        CHECK(pread(file, bytes, it->p_filesz, it->p_offset) == it->p_filesz);
        *(int *)changed |= memcmp(bytes, (char *)program->dlpi_addr + it->p_vaddr, it->p_filesz);
    }
    close(file);
    return 1;
}

int main(int argc, char **argv) {
    pthread_t threads[11];
    sigset_t timer;
    if (MODE("fork") && fork()) return wait(NULL), 0;
    word expected = compute();
    int workers = MODE("idle") ? 0 : 8;
    signal(SIGALRM, on_timer);
    for (int i = 0; i < workers; i++) pthread_create(&threads[i], NULL, work, (void *)expected);
    sigemptyset(&timer), sigaddset(&timer, SIGALRM), pthread_sigmask(SIG_BLOCK, &timer, NULL);
    for (long i = 0; i < 3; i++) pthread_create(&threads[workers + i], NULL, wait_whole, (void *)i);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);

    dprintf(1, "ready\n");
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        int changed = 0;
        dl_iterate_phdr(is_changed, &changed);
        if (*line == 't') dprintf(1, "%d\n", timeouts);
        else dprintf(1, changed ? "patched\n" : "original\n");
    }
    is_over = 1;
    signal(SIGALRM, SIG_IGN);
    for (int i = 0; i < workers + 3; i++) pthread_join(threads[i], NULL);
    dprintf(1, "done\n");
}
