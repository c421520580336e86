// Bins the energies that photons leave in a detector, with OpenMP.
//
// Fault: the critical section that guards the histogram also covers `track_photon`. With
// `repaired`, it covers only the increment.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PHOTONS = 28000, SCATTERINGS = 3000, BINS = 64 };

static long histogram[BINS];

// Returns the bin of the energy that is left after all scatterings.
__attribute__((noinline)) static int track_photon(unsigned seed) {
    double energy = 1;
    for (int scattering = 0; scattering < SCATTERINGS; scattering++) {
        double angle = M_PI * rand_r(&seed) / RAND_MAX;
        energy /= 1 + 0.001 * energy * (1 - cos(angle));
    }
    return (int)(energy * (BINS - 1));
}

static void fill_histogram(int repaired) {
#pragma omp parallel for
    for (int photon = 0; photon < PHOTONS; photon++) {
        if (repaired) {
            int bin = track_photon(photon);
#pragma omp critical
            histogram[bin]++;
        } else {
#pragma omp critical
            histogram[track_photon(photon)]++;
        }
    }
}

int main(int argc, char **argv) {
    fill_histogram(argc > 1);
    printf("%ld photons in the peak\n", histogram[BINS / 4 - 1]);
}
