// Two ranks are the stages of a filter with feedback. Rank 0 predicts a signal and updates its
// statistics. Rank 1 corrects the prediction, and sends it back.
//
// Fault: rank 0 sends the prediction only after `update_statistics`, which rank 1 does not need.
// With `repaired`, it sends first, and the two ranks then work side by side.
#include <cmath>
#include <iostream>
#include <mpi.h>
#include <string>
#include <vector>

constexpr int samples = 2000, frames = 150;

using Signal = std::vector<double>;

void predict(Signal &signal) {
    for (double &sample : signal) sample = std::cos(sample);
}

double update_statistics(const Signal &signal) {
    double correlation = 0;
    for (int index = 0; index < samples; index++) {
        for (int lag = 0; lag < 600; lag++) correlation += std::exp(-signal[index] * signal[(index + lag) % samples]);
    }
    return correlation;
}

void correct(Signal &signal) {
    for (double &sample : signal) {
        for (int iteration = 0; iteration < 180; iteration++) sample = std::exp(-sample);
    }
}

void run_predictor(Signal &signal, bool sends_first) {
    double correlation = 0;
    for (int frame = 0; frame < frames; frame++) {
        predict(signal);
        if (!sends_first) correlation += update_statistics(signal);
        MPI_Send(signal.data(), samples, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
        if (sends_first) correlation += update_statistics(signal);
        MPI_Recv(signal.data(), samples, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    std::cout << "correlation " << correlation << '\n';
}

void run_corrector(Signal &signal) {
    for (int frame = 0; frame < frames; frame++) {
        MPI_Request request;
        MPI_Irecv(signal.data(), samples, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        correct(signal);
        MPI_Send(signal.data(), samples, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    Signal signal(samples, 0.5);
    if (rank == 0) run_predictor(signal, argc > 1 && std::string(argv[1]) == "repaired");
    if (rank == 1) run_corrector(signal);
    MPI_Finalize();
}
