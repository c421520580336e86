// Steps of an MPI job, each of which ends in a reduction. Usage: app PATTERN STEPS
//   one         rank 0 has four times the work
//   moving      the heavy rank changes halfway
//   chain       each rank waits for a message of the one before
//   checkpoint  every tenth step has extra work
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static inline __attribute__((always_inline)) void work(double milliseconds) {
    double end = MPI_Wtime() + milliseconds / 1e3;
    while (MPI_Wtime() < end)
        for (volatile int i = 0; i < 20000; i++) {}
}
__attribute__((noipa)) void fluid(double milliseconds) { work(milliseconds); }
__attribute__((noipa)) void checkpoint(void) { work(150); }

int main(int argc, char **argv) {
    int rank, size, token = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *pattern = argv[1];
    int steps = atoi(argv[2]), is_chain = !strcmp(pattern, "chain");
    for (int step = 1; step <= steps; step++) {
        int heavy_rank = -1;
        if (!strcmp(pattern, "one")) heavy_rank = 0;
        if (!strcmp(pattern, "moving")) heavy_rank = step > steps / 2;
        if (is_chain && rank > 0) MPI_Recv(&token, 1, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        fluid(rank == heavy_rank ? 60 : 15);
        if (is_chain && rank < size - 1) MPI_Send(&token, 1, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
        if (!strcmp(pattern, "checkpoint") && step % 10 == 0) checkpoint();
        MPI_Allreduce(MPI_IN_PLACE, &token, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
