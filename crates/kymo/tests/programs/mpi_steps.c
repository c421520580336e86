// Steps of work, a message to the next rank, and a reduction. Usage: app STEPS [late|hang|die RANK]
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
#define IS(what) (argc > 3 && !strcmp(argv[2], what) && atoi(argv[3]) == rank)
    for (int step = 0; step < atoi(argv[1]); step++) {
        usleep(IS("late") ? 100000 : 5000);
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        MPI_Sendrecv_replace(&value, 1, MPI_INT, (rank + 1) % size, 7, (rank + size - 1) % size, 7, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
    }
    if (IS("die")) usleep(300000), raise(SIGKILL);
    if (IS("hang")) MPI_Recv(&value, 1, MPI_INT, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
