// Raises the transition matrix of a Markov chain to a power, with OpenMP. The rows cost the same.
//
// The program is healthy. `OMP_PROC_BIND=master` is a fault, as it binds all threads to one CPU.
#include <stdio.h>

enum { STATES = 640, PRODUCTS = 18 };

typedef double matrix[STATES][STATES];

static matrix transition, powers[2];

void multiply(matrix product, matrix left, matrix right_transposed) {
#pragma omp parallel for
    for (int row = 0; row < STATES; row++) {
        for (int column = 0; column < STATES; column++) {
            double sum = 0;
            for (int k = 0; k < STATES; k++) sum += left[row][k] * right_transposed[column][k];
            product[row][column] = sum;
        }
    }
}

int main(void) {
    for (int row = 0; row < STATES; row++) {
        for (int column = 0; column < STATES; column++) transition[row][column] = 0.5 / STATES;
        transition[row][row] += 0.5;
        powers[0][row][row] = 1;
    }
    for (int index = 0; index < PRODUCTS; index++) multiply(powers[(index + 1) % 2], powers[index % 2], transition);
    printf("chance of returning %g\n", powers[PRODUCTS % 2][0][0]);
}
