// A stand-in for the way in which other versions of Kokkos load a tool: those before 3.4, or with
// -DNEW those from 3.7 on, which warn about the old variable.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    const char *path = getenv("KOKKOS_PROFILE_LIBRARY");
#ifdef NEW
    if (path) puts("KOKKOS_PROFILE_LIBRARY is deprecated");
    path = getenv("KOKKOS_TOOLS_LIBS");
#endif
    if (!path) return 0;
    void *tool = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    void (*start)(int, unsigned long, unsigned, void *) = dlsym(tool, "kokkosp_init_library");
    void (*push)(const char *) = dlsym(tool, "kokkosp_push_profile_region");
    void (*pop)(void) = dlsym(tool, "kokkosp_pop_profile_region");
    if (start) start(0, 20200625, 0, NULL);
    push("step");
    pop();
}
