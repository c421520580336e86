// Sweeps radiation through a slab and back. Each rank needs the flux that leaves the rank before it.
//
// Fault: a rank finishes all rays before it sends any, so the ranks work one after the other. With
// `repaired`, the rays travel in 20 groups, and the ranks overlap.
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { RAYS = 4000, LAYERS = 100, ITERATIONS = 80 };

static double flux[RAYS];

void attenuate(double *rays, int count) {
    for (int ray = 0; ray < count; ray++) {
        for (int layer = 0; layer < LAYERS; layer++) rays[ray] = rays[ray] * exp(-0.01 * rays[ray]) + 0.02;
    }
}

void sweep(int upstream, int downstream, int groups) {
    int count = RAYS / groups;
    for (double *rays = flux; rays < flux + RAYS; rays += count) {
        MPI_Recv(rays, count, MPI_DOUBLE, upstream, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        attenuate(rays, count);
        MPI_Send(rays, count, MPI_DOUBLE, downstream, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int groups = argc > 1 && strcmp(argv[1], "repaired") == 0 ? 20 : 1;
    int left = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int right = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        sweep(left, right, groups);
        sweep(right, left, groups);
    }
    if (rank == 0) printf("reflected flux %g\n", flux[0]);
    MPI_Finalize();
}
