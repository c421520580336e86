// MPI. Usage: messages nowhere|ping-pong|stencil COUNT
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 4096, CELLS = 1 << 20 };
static char message[BYTES];
static double cells[CELLS];
static int rank, size;

// The cheapest call that has a peer, a tag and a size.
static void nowhere(void) { MPI_Send(message, BYTES, MPI_BYTE, MPI_PROC_NULL, 0, MPI_COMM_WORLD); }

static void ping_pong(void) {
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender)
            MPI_Send(message, BYTES, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(message, BYTES, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static void stencil(void) {
    for (int index = 1; index < CELLS - 1; index++) cells[index] = (cells[index - 1] + cells[index + 1] + 1) / 2;
    MPI_Sendrecv(&cells[CELLS - 2], 1, MPI_DOUBLE, (rank + 1) % size, 0, cells, 1, MPI_DOUBLE, (rank + size - 1) % size,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &cells[CELLS - 1], 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    void (*step)(void) = !strcmp(argv[1], "nowhere") ? nowhere : !strcmp(argv[1], "stencil") ? stencil : ping_pong;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long count = atol(argv[2]); count > 0; count--) step();
    if (rank == 0) printf("inner=%.6f\n", MPI_Wtime() - start);
    MPI_Finalize();
}
