// OpenSHMEM's puts, gets and atomics, around a ring.
#include <shmem.h>

#include "tally.h"

int main(void) {
    tally("shmem_init", 0), shmem_init();
    int next = (shmem_my_pe() + 1) % shmem_n_pes();
    long own[8] = {shmem_my_pe() + 5}, *shared = CALL(shmem_malloc, 256, 256);
    for (int i = 0; i < 3; i++) CALL(shmem_long_put, 64, shared, own, 8, next);
    CALL(shmem_putmem, 10, shared + 8, own, 10, next);
    tally("shmem_barrier_all", 0), shmem_barrier_all();
    CALL(shmem_long_atomic_add, 0, shared + 1, 2, next);
    CALL(shmem_get32, 16, own, shared, 4, next);
    if (shmem_my_pe() == 0) printf("%ld\n", own[0]);
    CALL(shmem_free, 0, shared);
    tally("shmem_finalize", 0), shmem_finalize();
    store_tallies();
}
