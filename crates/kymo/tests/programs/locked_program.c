// locked_program spawn|exec DESCRIPTOR: locks its own file there, and
// starts itself. It fails if the lock is then gone.
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// A lock on an open file description conflicts even with the process's own lock.
static int is_locked(int file) {
    struct flock lock = {.l_type = F_WRLCK};
    return !fcntl(file, F_OFD_GETLK, &lock) && lock.l_type == F_RDLCK;
}

int main(int argc, char **argv) {
    int file = atoi(argv[2]);
    if (!strcmp(argv[1], "check")) return !is_locked(file);
    dup2(open(argv[0], O_RDONLY), file);
    if (fcntl(file, F_SETLK, &(struct flock){.l_type = F_RDLCK})) return 2;
    char *checking[] = {argv[0], "check", argv[2], NULL};
    if (!strcmp(argv[1], "exec")) return execvp(argv[0], checking);
    if (posix_spawn(NULL, argv[0], NULL, NULL, checking, environ)) return 3;
    wait(NULL);
    return !is_locked(file);
}
