// Preloaded, it says on stderr which folders a process lists.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>

DIR *opendir(const char *path) {
    DIR *(*real)(const char *) = dlsym(RTLD_NEXT, "opendir");
    dprintf(2, "listed %s\n", path);
    return real(path);
}
