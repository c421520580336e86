// Renders frames of the Mandelbrot set, with two new threads for each frame.
//
// Fault: each thread takes one half of the picture, and nearly all of the set is in one half. With
// `repaired`, the threads take alternate rows.
#include <iostream>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

constexpr int side = 500, frames = 12, max_iterations = 900, threads = 2;

using Picture = std::vector<int>;

int escape_time(double real, double imaginary) {
    double x = 0, y = 0;
    int iteration = 0;
    for (; iteration < max_iterations && x * x + y * y < 4; iteration++) {
        double next_x = x * x - y * y + real;
        y = 2 * x * y + imaginary;
        x = next_x;
    }
    return iteration;
}

void render_rows(Picture &picture, double scale, int first, int end, int stride) {
    for (int row = first; row < end; row += stride) {
        for (int column = 0; column < side; column++) {
            picture[row * side + column] = escape_time(column * scale - 1.6, row * scale - 0.4);
        }
    }
}

void render_frame(Picture &picture, double scale, bool interleaves) {
    std::vector<std::thread> workers;
    for (int index = 0; index < threads; index++) {
        int first = interleaves ? index : index * side / threads;
        int end = interleaves ? side : first + side / threads;
        workers.emplace_back(render_rows, std::ref(picture), scale, first, end, interleaves ? threads : 1);
    }
    for (auto &worker : workers) worker.join();
}

int main(int argc, char **argv) {
    bool is_repaired = argc > 1 && std::string(argv[1]) == "repaired";
    Picture picture(side * side);
    long brightness = 0;
    for (int frame = 0; frame < frames; frame++) {
        render_frame(picture, (2.2 - 0.01 * frame) / side, is_repaired);
        brightness += std::accumulate(picture.begin(), picture.end(), 0L);
    }
    std::cout << brightness << '\n';
}
