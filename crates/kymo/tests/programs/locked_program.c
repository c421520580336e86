// locked_program spawn|exec: locks its own file and starts itself. It fails if the lock is then gone.
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HIGH_DESCRIPTOR = 300 };

// A lock on an open file description conflicts even with the process's own lock.
static int is_locked(void) {
    struct flock lock = {.l_type = F_WRLCK};
    return !fcntl(HIGH_DESCRIPTOR, F_OFD_GETLK, &lock) && lock.l_type == F_RDLCK;
}

int main(int argc, char **argv) {
    if (argc < 2) return !is_locked();
    dup2(open(argv[0], O_RDONLY), HIGH_DESCRIPTOR);
    if (fcntl(HIGH_DESCRIPTOR, F_SETLK, &(struct flock){.l_type = F_RDLCK})) return 2;
    char *alone[] = {argv[0], NULL};
    if (!strcmp(argv[1], "exec")) return execvp(argv[0], alone);
    if (posix_spawn(NULL, argv[0], NULL, NULL, alone, environ)) return 3;
    wait(NULL);
    return !is_locked();
}
