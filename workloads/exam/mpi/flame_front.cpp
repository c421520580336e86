// Follows a flame around a ring of cells. Only the burning cells need the costly chemistry.
//
// Fault: each rank has one arc of the ring, so the rank that the flame is passing through is late.
// Over the whole run the ranks work equally. With `repaired`, the cells are dealt out in turn.
#include <cmath>
#include <iostream>
#include <mpi.h>
#include <string>
#include <vector>

constexpr int ring_cells = 60000, flame_cells = 3000, steps = 160, cells_per_step = 1500;

struct Cell {
    int index;
    double temperature = 1;
};

void cool(std::vector<Cell> &cells) {
    for (Cell &cell : cells) cell.temperature = 1 + 0.9 * std::log(cell.temperature + 0.1);
}

double burn(std::vector<Cell> &cells, int front) {
    double heat = 0;
    for (Cell &cell : cells) {
        if ((cell.index - front + ring_cells) % ring_cells >= flame_cells) continue;
        for (int substep = 0; substep < 150; substep++) cell.temperature += 0.01 * std::exp(-1 / cell.temperature);
        heat += cell.temperature;
    }
    return heat;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    bool is_repaired = argc > 1 && std::string(argv[1]) == "repaired";
    std::vector<Cell> cells;
    for (int index = 0; index < ring_cells; index++) {
        int owner = is_repaired ? index % ranks : index * ranks / ring_cells;
        if (owner == rank) cells.push_back({index});
    }

    double heat = 0;
    for (int step = 0; step < steps; step++) {
        cool(cells);
        heat = burn(cells, step * cells_per_step % ring_cells);
        MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0) std::cout << "heat " << heat << '\n';
    MPI_Finalize();
}
