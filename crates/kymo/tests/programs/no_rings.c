// Stands in for a user who may lock no more memory: perf's rings cannot be mapped.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

void *mmap64(void *address, size_t length, int access, int flags, int file, long offset) {
    unsigned long id;
    if (file >= 0 && ioctl(file, PERF_EVENT_IOC_ID, &id) == 0) return errno = EPERM, (void *)-1;
    return (void *)syscall(SYS_mmap, address, length, access, flags, file, offset);
}

void *mmap(void *, size_t, int, int, int, long) __attribute__((alias("mmap64")));
