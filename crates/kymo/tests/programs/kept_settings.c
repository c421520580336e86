// kept_settings MODE: fails if the agent replaces this program's tracer or its signal mask.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../../api/include/kymo.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL(value, else_skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, else_skip)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define KILL BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

// This shows the call even without Yama. It bypasses libc, so that the agent does not see the filter.
static void die_of_naming_a_tracer(void) {
    struct sock_filter code[] = {LOAD(nr), IF_EQUAL(SYS_prctl, 3), LOAD(args[0]), IF_EQUAL(PR_SET_PTRACER, 1), KILL, ALLOW};
    struct sock_fprog filter = {6, code};
    long result = SYS_seccomp;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(&filter) : "rcx", "r11", "memory");
    if (result) _exit(2);
}

static volatile int is_filled;

// It must make no system call once a filter for all threads is set, so it never returns.
static void *fill_ring_and_spin(void *unused) {
    for (int i = 0; i < 400000; i++) kymo_mark("step");
    for (;;) is_filled = 1;
}

static void *fill_ring(void *unused) {
    for (int i = 0; i < 400000; i++) kymo_mark("step");
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    return sigismember(&mask, SIGTERM) ? "blocked" : NULL;
}

// Sets a filter while another thread waits in the agent with its signals blocked.
static int filter_beside_waiting_thread(int is_for_both) {
    struct sock_filter code[] = {LOAD(nr), IF_EQUAL(SYS_rt_sigprocmask, 1), KILL, ALLOW};
    pthread_t thread;
    void *fault;
    kill(getppid(), SIGSTOP);
    pthread_create(&thread, NULL, is_for_both ? fill_ring_and_spin : fill_ring, NULL);
    usleep(500000);
    int flags = is_for_both ? SECCOMP_FILTER_FLAG_TSYNC : 0;
    int failed = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){4, code});
    kill(getppid(), SIGCONT);
    while (is_for_both && !is_filled) usleep(1000);
    if (is_for_both) return failed;
    pthread_join(thread, &fault);
    return failed || fault;
}

int main(int argc, char **argv) {
    kymo_mark("start");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return 2;
    if (!strcmp(argv[1], "mask")) return filter_beside_waiting_thread(0);
    if (!strcmp(argv[1], "all-threads")) return filter_beside_waiting_thread(1);
    if (!strcmp(argv[1], "load")) {
        die_of_naming_a_tracer();
        return !dlopen("libm.so.6", RTLD_NOW);
    }
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    die_of_naming_a_tracer();
    if (!fork()) kymo_mark("child"), _exit(0);
    int status;
    wait(&status);
    return status != 0;
}
