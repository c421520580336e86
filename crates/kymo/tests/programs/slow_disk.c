// Stands in for a disk that stalls: the recorder's twentieth write takes STALL_SECONDS.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    static int writes;
    if (++writes == 20) sleep(atoi(getenv("STALL_SECONDS"))), close(creat("resumed", 0600));
    return syscall(SYS_pwrite64, file, bytes, count, offset);
}
