// Preloaded into `kymo collective`, it plants a fault in rank 1: FAULT=copy, link, hang or death.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int has_fault(const char *fault) {
    char name[16];
    prctl(PR_GET_NAME, name);
    return !strcmp(name, "rank 1") && !strcmp(getenv("FAULT"), fault);
}

void *memcpy(void *to, const void *from, size_t bytes) {
    memmove(to, from, bytes);
    if (bytes == 77777 && has_fault("copy")) ((char *)to)[77776] ^= 4, ((char *)to)[5] ^= 1;
    if (bytes == 77777 && has_fault("hang")) raise(SIGSTOP);
    if (bytes == 77777 && has_fault("death")) raise(SIGKILL);
    return to;
}

void *mmap64(void *address, size_t bytes, int access, int flags, int file, off_t offset) {
    if (flags == MAP_SHARED && has_fault("link")) flags = MAP_PRIVATE;
    return (void *)syscall(SYS_mmap, address, bytes, access, flags, file, offset);
}
