// raw_limits filter|tsc exit|_exit|fork|thread: limits itself without libc, and then ends in that way.
// The filter allows only exit_group. With -DMARKS it first records a marker, so that it is not idle.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef MARKS
#include "../../../../api/include/kymo.h"
#else
#define kymo_mark(name)
#endif

static void raw_prctl(long request, long first, void *second) {
    long result = SYS_prctl;
    __asm__ volatile("syscall" : "+a"(result) : "D"(request), "S"(first), "d"(second) : "rcx", "r11", "memory");
    if (result) abort();
}

static void *limit(void *what) {
    kymo_mark("mark");
    struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) abort();
    if (!strcmp(what, "tsc")) raw_prctl(PR_SET_TSC, PR_TSC_SIGSEGV, NULL);
    else raw_prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, only_exit});
    return NULL;
}

int main(int argc, char **argv) {
    if (!strcmp(argv[2], "thread")) {
        pthread_t thread;
        return pthread_create(&thread, NULL, limit, argv[1]) || pthread_join(thread, NULL);
    }
    limit(argv[1]);
    if (!strcmp(argv[2], "_exit")) _exit(0);
    int status = 0;
    if (!strcmp(argv[2], "fork") && fork()) wait(&status);
    return status != 0;
}
