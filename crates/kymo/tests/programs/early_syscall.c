// Calls `syscall` and `prctl` from inside `dlsym`, as jemalloc does before glibc 2.34, where `dlsym`
// allocates. It needs -O2 and -rdynamic.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile int is_inside, calls;

__attribute__((noinline)) static void start_allocator(void) {
    // An allocator would wait for its own lock here.
    if (is_inside) _exit(2);
    is_inside = 1;
    if (syscall(SYS_getpid) != getpid()) _exit(3);
    if (syscall(SYS_close, -1) != -1 || errno != EBADF) _exit(4);
    // The sixth argument is the offset, which must be that of a page.
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    if (syscall(SYS_mmap, 0L, 4096L, PROT_READ, flags, -1L, 0L) == -1) _exit(5);
    if (syscall(SYS_mmap, 0L, 4096L, PROT_READ, flags, -1L, 1L) != -1 || errno != EINVAL) _exit(6);
    if (prctl(PR_GET_DUMPABLE) != 1 || syscall(SYS_prctl, PR_GET_DUMPABLE) != 1) _exit(7);
    if (prctl(PR_GET_NAME, 0L) != -1 || errno != EFAULT) _exit(8);
    is_inside = 0;
    calls++;
}

void *dlsym(void *handle, const char *name) {
    start_allocator();
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    // A tail call, so that RTLD_NEXT starts from our caller.
    return real(handle, name);
}

int main(void) { return calls == 0; }
