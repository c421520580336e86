// MPI's side of `kymo collective`, measured in the same way.
// collectives broadcast|allgather REPEATS SIZE..., the largest last: it prints the mean microseconds of each size of result.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long room = atol(argv[argc - 1]), repeats = atol(argv[2]);
    int is_broadcast = !strcmp(argv[1], "broadcast");
    char *buffer = memset(aligned_alloc(4096, room), 1, room);
    for (int index = 3; index < argc; index++) {
        long size = atol(argv[index]);
        double seconds, sum;
        for (int is_timed = 0; is_timed < 2; is_timed++) {
            MPI_Barrier(MPI_COMM_WORLD);
            double start = MPI_Wtime();
            for (long repeat = 0; repeat < repeats; repeat++) {
                char *place = buffer + repeat % (room / size) * size;
                if (is_broadcast) MPI_Bcast(place, size, MPI_BYTE, 0, MPI_COMM_WORLD);
                else MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, place, size / ranks, MPI_BYTE, MPI_COMM_WORLD);
            }
            MPI_Barrier(MPI_COMM_WORLD);
            seconds = MPI_Wtime() - start;
        }
        MPI_Reduce(&seconds, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("%f\n", sum / ranks / repeats * 1e6);
    }
    MPI_Finalize();
}
