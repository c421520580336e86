// Five calls of half a second each. The third spins, and the others sleep.
#include <chrono>
#include <cstdio>
#include <initializer_list>
#include <thread>

#define KEPT __attribute__((noinline))
using clock_type = std::chrono::steady_clock;

KEPT long inner() {
    static int calls = 0;
    auto end = clock_type::now() + std::chrono::milliseconds(500);
    long turns = 1;
    if (calls++ % 5 != 2) std::this_thread::sleep_until(end);
    while (clock_type::now() < end) turns++;
    return turns;
}

KEPT long outer_a() { return inner(); }
KEPT long outer_b() { return inner(); }
KEPT long outer_c() { return inner(); }
KEPT long outer_d() { return inner(); }
KEPT long outer_e() { return inner(); }

int main() {
    long turns = 0;
    for (auto outer : {outer_a, outer_b, outer_c, outer_d, outer_e}) turns += outer();
    std::printf("%s\n", turns >= 5 ? "done" : "wrong");
}
