// Relaxes a membrane whose rows are shared evenly by a ring of ranks. Without an argument it is
// healthy. The argument names a fault:
//
//   cells       `exchange_halo` sends each cell of a row as a message of its own
//   checkpoint  `write_checkpoint` formats its numbers as text, where it otherwise writes them raw
//   search      `match_sensors` compares each sensor with every cell before the first step
#include <err.h>
#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 200, COLUMNS = 2000, STEPS = 800, CHECKPOINT_INTERVAL = 100, SENSORS = 2000 };

// The first row and the last are the halo.
typedef double grid[ROWS + 2][COLUMNS];

static grid grids[2];
static int sensor_cells[SENSORS];

// Finds the cell that is nearest to each sensor.
void match_sensors(bool searches) {
    for (int sensor = 0; sensor < SENSORS; sensor++) {
        double x = drand48() * (COLUMNS - 1), y = drand48() * (ROWS - 1), nearest = INFINITY;
        if (!searches) {
            sensor_cells[sensor] = lround(y) * COLUMNS + lround(x);
            continue;
        }
        for (int cell = 0; cell < ROWS * COLUMNS; cell++) {
            double dx = x - cell % COLUMNS, dy = y - cell / COLUMNS;
            if (dx * dx + dy * dy >= nearest) continue;
            nearest = dx * dx + dy * dy;
            sensor_cells[sensor] = cell;
        }
    }
}

void exchange_halo(grid height, int above, int below, int cells_per_message) {
    for (int column = 0; column < COLUMNS; column += cells_per_message) {
        MPI_Sendrecv(&height[1][column], cells_per_message, MPI_DOUBLE, above, 0, &height[ROWS + 1][column],
                     cells_per_message, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(&height[ROWS][column], cells_per_message, MPI_DOUBLE, below, 1, &height[0][column],
                     cells_per_message, MPI_DOUBLE, above, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

// Returns how much the membrane has moved.
double relax(grid from, grid to) {
    double change = 0;
    for (int row = 1; row <= ROWS; row++) {
        for (int column = 1; column < COLUMNS - 1; column++) {
            double sum = from[row - 1][column] + from[row + 1][column] + from[row][column - 1] + from[row][column + 1];
            to[row][column] = sum / sqrt(16 + 1e-3 * sum * sum) + 1e-3;
            change += fabs(to[row][column] - from[row][column]);
        }
    }
    return change;
}

void write_checkpoint(grid height, int rank, bool as_text) {
    char name[32];
    sprintf(name, "checkpoint.%d", rank);
    FILE *file = fopen(name, "w");
    if (!file) err(1, "%s", name);
    for (int row = 1; row <= ROWS; row++) {
        if (as_text) {
            for (int column = 0; column < COLUMNS; column++) fprintf(file, "%d %d %.17e\n", row, column, height[row][column]);
        } else {
            fwrite(height[row], sizeof(double), COLUMNS, file);
        }
    }
    fclose(file);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const char *fault = argc > 1 ? argv[1] : "";
    int cells_per_message = strcmp(fault, "cells") == 0 ? 1 : COLUMNS;

    match_sensors(strcmp(fault, "search") == 0);
    double change = 0;
    for (int step = 1; step <= STEPS; step++) {
        exchange_halo(grids[step % 2], (rank + ranks - 1) % ranks, (rank + 1) % ranks, cells_per_message);
        change = relax(grids[step % 2], grids[(step + 1) % 2]);
        MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (step % CHECKPOINT_INTERVAL == 50) write_checkpoint(grids[(step + 1) % 2], rank, strcmp(fault, "checkpoint") == 0);
    }
    double reading = 0;
    for (int sensor = 0; sensor < SENSORS; sensor++) reading += grids[0][1 + sensor_cells[sensor] / COLUMNS][sensor_cells[sensor] % COLUMNS];
    if (rank == 0) printf("change %g, mean reading %g\n", change, reading / SENSORS);
    MPI_Finalize();
}
