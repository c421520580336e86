// Two ranks move orbiting debris, day by day. They take turns to compute a day's table of tides,
// and pass it on with non-blocking messages.
//
// Fault: a rank computes its table only when the day has come, so the other waits for the message.
// With `repaired`, both compute their next tables at the same time.
#include <mpi.h>

#include <cmath>
#include <cstdio>
#include <vector>

constexpr int DAYS = 240, MINUTES = 1440, HARMONICS = 300, PIECES = 200;

using Table = std::vector<double>;

__attribute__((noinline)) static void compute_tides(Table &tides, int day) {
    for (int minute = 0; minute < MINUTES; minute++) {
        tides[minute] = 0;
        for (int harmonic = 1; harmonic <= HARMONICS; harmonic++)
            tides[minute] += std::cos(harmonic * (day + minute / double(MINUTES))) / harmonic;
    }
}

__attribute__((noinline)) static void move_debris(std::vector<double> &angles, const Table &tides) {
    for (double tide : tides)
        for (double &angle : angles) angle += 0.06 + 1e-4 * tide * std::sin(angle);
}

static void receive_tides(Table &tides, int owner, int day) {
    MPI_Request arrival;
    MPI_Irecv(tides.data(), MINUTES, MPI_DOUBLE, owner, day, MPI_COMM_WORLD, &arrival);
    MPI_Wait(&arrival, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    bool repaired = argc > 1;
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int other = 1 - rank;
    Table own(MINUTES), received(MINUTES);
    std::vector<double> angles(PIECES, rank);
    for (int day = 0; day < DAYS; day++) {
        if (repaired && day % 2 == 0) compute_tides(own, day + rank);
        if (day % 2 == rank) {
            if (!repaired) compute_tides(own, day);
            MPI_Request sent;
            MPI_Isend(own.data(), MINUTES, MPI_DOUBLE, other, day, MPI_COMM_WORLD, &sent);
            MPI_Wait(&sent, MPI_STATUS_IGNORE);
            move_debris(angles, own);
        } else {
            receive_tides(received, other, day);
            move_debris(angles, received);
        }
    }
    std::printf("rank %d: angle %.3f\n", rank, angles[0]);
    MPI_Finalize();
}
