// Moves a crowd towards the nearest exits of a hall, in time steps, with OpenMP.
//
// Fault: before the first step, `map_distances` compares every cell with every exit. With
// `repaired`, two sweeps over the hall give the same map.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

constexpr int SIDE = 600, EXITS = 6000, PEOPLE = 200000, STEPS = 900;

struct Cell {
    int x, y;
};

static int distances[SIDE][SIDE];

__attribute__((noinline)) static void map_distances(const std::vector<Cell> &exits) {
#pragma omp parallel for
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) {
            int nearest = 2 * SIDE;
            for (Cell exit : exits)
                nearest = std::min(nearest, std::abs(exit.x - x) + std::abs(exit.y - y));
            distances[y][x] = nearest;
        }
}

static void sweep_distances(const std::vector<Cell> &exits) {
    for (auto &row : distances) std::fill_n(row, SIDE, 2 * SIDE);
    for (Cell exit : exits) distances[exit.y][exit.x] = 0;
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            distances[y][x] = std::min({distances[y][x], distances[std::max(y - 1, 0)][x] + 1,
                                        distances[y][std::max(x - 1, 0)] + 1});
    for (int y = SIDE - 1; y >= 0; y--)
        for (int x = SIDE - 1; x >= 0; x--)
            distances[y][x] =
                std::min({distances[y][x], distances[std::min(y + 1, SIDE - 1)][x] + 1,
                          distances[y][std::min(x + 1, SIDE - 1)] + 1});
}

// Moves each person by a cell, and returns the sum of their distances from an exit.
__attribute__((noinline)) static long move_crowd(std::vector<Cell> &crowd) {
    long total = 0;
#pragma omp parallel for reduction(+ : total)
    for (Cell &person : crowd) {
        Cell best = person;
        for (int y = std::max(person.y - 1, 0); y < std::min(person.y + 2, SIDE); y++)
            for (int x = std::max(person.x - 1, 0); x < std::min(person.x + 2, SIDE); x++)
                if (distances[y][x] < distances[best.y][best.x]) best = {x, y};
        person = best;
        total += distances[best.y][best.x];
    }
    return total;
}

int main(int argc, char **) {
    std::minstd_rand random;
    auto random_cell = [&] { return Cell{int(random() % SIDE), int(random() % SIDE)}; };
    std::vector<Cell> exits(EXITS), crowd(PEOPLE);
    std::generate(exits.begin(), exits.end(), random_cell);
    std::generate(crowd.begin(), crowd.end(), random_cell);
    if (argc > 1)
        sweep_distances(exits);
    else
        map_distances(exits);
    long walked = 0;
    for (int step = 0; step < STEPS; step++) walked += move_crowd(crowd);
    std::printf("walked %ld\n", walked);
}
