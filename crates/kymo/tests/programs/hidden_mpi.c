// A stand-in for a library that has MPICH linked into it, and does not export it.
#include <stdio.h>
#include <unistd.h>

__attribute__((visibility("hidden"))) int PMPI_Init(void) {
    char host[256];
    if (gethostname(host, sizeof host) != 0) perror("MPII_Init_thread");
    return 0;
}

int solve(void) { return PMPI_Init(); }
