// Sums the energy of all pairs of charges with OpenMP, for each frame of a trajectory.
//
// Fault: the loop is a triangle, so `OMP_SCHEDULE=static` gives the first of two threads three
// quarters of the pairs. `OMP_SCHEDULE=dynamic,16` repairs that.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { CHARGES = 4000, FRAMES = 40 };

static double x[CHARGES], y[CHARGES];

double energy_of_charge(int charge) {
    double energy = 0;
    for (int other = charge + 1; other < CHARGES; other++) {
        double dx = x[charge] - x[other], dy = y[charge] - y[other];
        double distance = sqrt(dx * dx + dy * dy + 1e-6);
        energy += exp(-distance) / distance;
    }
    return energy;
}

double total_energy(void) {
    double energy = 0;
#pragma omp parallel for schedule(runtime) reduction(+ : energy)
    for (int charge = 0; charge < CHARGES; charge++) energy += energy_of_charge(charge);
    return energy;
}

void read_frame(void) {
    for (int charge = 0; charge < CHARGES; charge++) {
        x[charge] = drand48();
        y[charge] = drand48();
    }
}

int main(void) {
    double sum = 0;
    for (int frame = 0; frame < FRAMES; frame++) {
        read_frame();
        sum += total_energy();
    }
    printf("mean energy %g\n", sum / FRAMES);
}
