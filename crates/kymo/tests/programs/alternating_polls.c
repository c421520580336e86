// Polls for a message that never comes, with several functions in turn.
#include <mpi.h>

int main(int argc, char **argv) {
    int value, flag, index;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Irecv(&value, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, &request);
    for (int round = 0; round < 20000; round++) {
        MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        MPI_Testany(1, &request, &index, &flag, MPI_STATUS_IGNORE);
        MPI_Testall(1, &request, &flag, MPI_STATUSES_IGNORE);
        MPI_Iprobe(0, 2, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    }
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
