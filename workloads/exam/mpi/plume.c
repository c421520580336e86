// Follows a plume of smoke along a valley. Each step's sum over the ranks is a non-blocking
// reduction, which overlaps with `settle`. The columns are dealt out in turn, which is healthy.
//
// Fault: with `blocks`, each rank has one block of columns. The town is at the far end, so the last
// rank has all the columns that need `oxidise`.
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { COLUMNS = 4000, TOWN_START = 2800, LEVELS = 80, STEPS = 600 };

static double smoke[COLUMNS][LEVELS];

__attribute__((noinline)) static double disperse(double *column) {
    double mass = 0;
    for (int level = 1; level < LEVELS; level++) {
        column[level] += 0.1 * (column[level - 1] - column[level]) * exp(-0.01 * column[level]);
        mass += column[level];
    }
    return mass;
}

__attribute__((noinline)) static void oxidise(double *column) {
    for (int level = 1; level < LEVELS; level++)
        column[level] -= 0.001 * pow(column[level], 1.5) * log1p(column[level]);
}

__attribute__((noinline)) static void settle(double *column) {
    column[0] = 0.99 * column[0] + 0.01 * column[1];
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int first = rank, end = COLUMNS, stride = ranks;
    if (argc > 1) {
        first = rank * COLUMNS / ranks;
        end = (rank + 1) * COLUMNS / ranks;
        stride = 1;
    }
    for (int column = first; column < end; column += stride)
        for (int level = 0; level < LEVELS; level++) smoke[column][level] = 1 + level % 3;

    double total = 0;
    for (int step = 0; step < STEPS; step++) {
        double mass = 0;
        for (int column = first; column < end; column += stride) {
            if (column >= TOWN_START) oxidise(smoke[column]);
            mass += disperse(smoke[column]);
        }
        MPI_Request sum;
        MPI_Iallreduce(&mass, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &sum);
        for (int column = first; column < end; column += stride) settle(smoke[column]);
        MPI_Wait(&sum, MPI_STATUS_IGNORE);
    }
    if (rank == 0) printf("mass %.1f\n", total);
    MPI_Finalize();
}
