// Imports an extension of MPICH that communicates. Without an argument, it does not call it.
#include <mpi.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc > 1) MPIX_Stream_send(argv, 1, MPI_BYTE, MPI_PROC_NULL, 0, MPI_COMM_WORLD, 0, 0);
    return MPI_Finalize();
}
