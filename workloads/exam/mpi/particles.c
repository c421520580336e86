// Moves particles through a field, and sums their energy over the ranks after each step.
//
// Fault: the domain is cut into equal lengths, but the particles crowd towards its far end, so the
// last rank has most of them. With `repaired`, each rank has as many.
#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PARTICLES = 400000, CELLS = 200000, STEPS = 200 };

struct particle {
    double position, velocity;
};

static struct particle particles[PARTICLES];
static double field[CELLS];

void update_field(int step) {
    for (int cell = 0; cell < CELLS; cell++) field[cell] = cos(1e-5 * cell + 1e-2 * step);
}

double push_particles(int count) {
    double energy = 0;
    for (struct particle *particle = particles; particle < particles + count; particle++) {
        int cell = (int)(fabs(particle->position) * CELLS) % CELLS;
        particle->velocity += 1e-4 * field[cell] * sin(particle->position) * exp(-particle->velocity);
        particle->position += 1e-3 * particle->velocity;
        energy += particle->velocity * particle->velocity / 2;
    }
    return energy;
}

int main(int argc, char **argv) {
    int rank, ranks, count = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    bool is_repaired = argc > 1 && strcmp(argv[1], "repaired") == 0;
    for (int index = 0; index < PARTICLES; index++) {
        double quantile = (index + 0.5) / PARTICLES, position = cbrt(quantile);
        int owner = (is_repaired ? quantile : position) * ranks;
        if (owner == rank) particles[count++].position = position;
    }

    double energy = 0;
    for (int step = 0; step < STEPS; step++) {
        update_field(step);
        energy = push_particles(count);
        MPI_Allreduce(MPI_IN_PLACE, &energy, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0) printf("energy %g\n", energy);
    MPI_Finalize();
}
