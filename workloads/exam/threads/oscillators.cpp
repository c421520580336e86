// Healthy: two threads advance equal halves of a ring of coupled oscillators, and meet at a
// `std::barrier` after each step.
#include <barrier>
#include <cmath>
#include <cstdio>
#include <thread>
#include <vector>

constexpr int OSCILLATORS = 400000, STEPS = 480, THREADS = 2;

static std::vector<double> phases(OSCILLATORS), next_phases(OSCILLATORS);

__attribute__((noinline)) static void advance(int begin, int end) {
    for (int index = begin; index < end; index++) {
        double left = phases[(index + OSCILLATORS - 1) % OSCILLATORS];
        double right = phases[(index + 1) % OSCILLATORS];
        double pull = std::sin(left - phases[index]) + std::sin(right - phases[index]);
        next_phases[index] = phases[index] + 0.01 * (1 + pull);
    }
}

int main() {
    for (int index = 0; index < OSCILLATORS; index++) phases[index] = index * 37 % 100 * 0.02;
    std::barrier step_done(THREADS, []() noexcept { phases.swap(next_phases); });
    std::vector<std::thread> threads;
    for (int part = 0; part < THREADS; part++)
        threads.emplace_back([&, part] {
            for (int step = 0; step < STEPS; step++) {
                advance(part * OSCILLATORS / THREADS, (part + 1) * OSCILLATORS / THREADS);
                step_done.arrive_and_wait();
            }
        });
    for (std::thread &thread : threads) thread.join();
    std::printf("phase %.3f\n", phases[0]);
}
