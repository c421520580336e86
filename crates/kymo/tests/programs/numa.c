// libnuma's allocations and policies. Those that the kernel refuses count too.
#include <errno.h>
#include <numa.h>
#include <numaif.h>

#include "tally.h"

int main(void) {
    unsigned long first_node = 1;
    int status;
    void *blocks[] = {CALL(numa_alloc, 8192, 8192), CALL(numa_alloc_local, 8192, 8192),
                      CALL(numa_alloc_interleaved, 8192, 8192), CALL(numa_alloc_onnode, 8192, 8192, 0)};
    blocks[0] = CALL(numa_realloc, 4096, blocks[0], 8192, 4096);
    CALL(mbind, 4096, blocks[0], 4096, MPOL_BIND, &first_node, 2, 0);
    CALL(move_pages, 0, 0, 1, blocks, NULL, &status, 0);
    long refused = CALL(mbind, 1, (void *)1, 1, 99, NULL, 0, 0);
    printf("%ld %d\n", refused, errno);
    for (int i = 0; i < 4; i++) CALL(numa_free, i ? 8192 : 4096, blocks[i], i ? 8192 : 4096);
    store_tallies();
}
