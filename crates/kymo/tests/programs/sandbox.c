// sandbox HOW CALL THEN...: sets a seccomp filter that kills for the system call with that number.
// HOW is prctl, seccomp, or raw for a call that bypasses libc. CALL may also be "most".
// THEN is "fork", "exit" or a command.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../../api/include/kymo.h"

#define LOAD_NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)
#define IF_NUMBER(number) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define KILL BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

static long set_filter(const char *how, struct sock_fprog *filter) {
    if (!strcmp(how, "prctl")) return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter);
    if (!strcmp(how, "seccomp")) return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, filter);
    long result = SYS_seccomp;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(filter) : "rcx", "r11", "memory");
    return result;
}

static void work(void) {
    for (int i = 0; i < 5000; i++) kymo_mark("step");
    if (write(1, "worked\n", 7) != 7) _exit(1);
}

int main(int argc, char **argv) {
    kymo_mark("start");
    if (argc < 4) return work(), 0;
    struct sock_filter one[] = {LOAD_NUMBER, IF_NUMBER(atoi(argv[2])), KILL, ALLOW};
    struct sock_filter most[] = {LOAD_NUMBER, IF_NUMBER(SYS_write), ALLOW, IF_NUMBER(SYS_exit_group), ALLOW, KILL};
    struct sock_fprog filter = strcmp(argv[2], "most") ? (struct sock_fprog){4, one} : (struct sock_fprog){6, most};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || set_filter(argv[1], &filter)) return 1;
    if (!strcmp(argv[3], "exit")) return work(), 0;
    if (strcmp(argv[3], "fork")) return execvp(argv[3], argv + 3);
    if (!fork()) work(), exit(0);
    int status;
    wait(&status);
    return status != 0;
}
