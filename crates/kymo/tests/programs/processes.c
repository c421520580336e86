// Starts one child in the way that the first argument names. Each process prints its own counts.
#include "counted.h"
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

volatile long sum;

KEPT void in_parent(void) { COUNT(); sum++; }
KEPT void in_child(void) { COUNT(); sum++; }

static int be_child(void) {
    for (int i = 0; i < 70000; i++) in_child();
    print_counts();
    return 7;
}

// The child returns from a frame that it did not enter.
KEPT int split(int argc, char **argv) {
    COUNT();
    int pid = MODE("raw-fork") ? syscall(SYS_fork) : fork();
    if (pid == 0) forget_counts();
    return pid;
}

int main(int argc, char **argv) {
    char *child[] = {argv[0], "child", NULL}, *nothing[] = {NULL}, command[4096];
    snprintf(command, sizeof command, "exec '%s' child", argv[0]);
    if (MODE("child")) return be_child();
    for (int i = 0; i < 1000; i++) in_parent();

    int pid = 0, status = 0;
    if (MODE("bare")) {
        clearenv();
        for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
    }
    if (MODE("fork") || MODE("raw-fork")) {
        if (!split(argc, argv)) return be_child();
    } else if (MODE("killed")) {
        if (!split(argc, argv)) be_child(), raise(SIGKILL);
    } else if (MODE("fork-exec") || MODE("bare")) {
        if (!split(argc, argv)) execl(argv[0], argv[0], "child", NULL);
    } else if (MODE("vfork")) {
        if (!vfork()) execve(argv[0], child, nothing), _exit(1);
    } else if (MODE("spawn")) {
        posix_spawn(&pid, argv[0], NULL, NULL, child, nothing);
    } else if (MODE("system")) {
        clearenv();
        status = system(command);
    } else if (MODE("popen")) {
        status = pclose(popen(command, "r"));
    } else if (MODE("exec")) {
        print_counts();
        execle(argv[0], argv[0], "child", NULL, nothing);
    } else if (MODE("outlive")) {
        // The child goes on when its input ends, which the test does after Kymo has exited.
        int started[2];
        if (pipe(started)) return 1;
        if (!split(argc, argv)) {
            close(started[1]);
            getchar();
            for (int i = 0; i < 1000000; i++) in_child();
            return !puts("the child finished");
        }
        close(started[1]);
        return read(started[0], command, 1);
    }
    wait(&status);
    for (int i = 0; i < 1000; i++) in_parent();
    printf("%d\n", status);
    print_counts();
}
