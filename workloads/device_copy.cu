// A GPU's plain copy, which `kymo collective` is set beside.
// device_copy REPEATS SIZE...: it prints the GB a second that arrive at each size, at best in 5 rounds.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorString(status));
    exit(1);
}

int main(int count, char **words) {
    int repeats = atoi(words[1]);
    for (int index = 2; index < count; index++) {
        size_t bytes = atoll(words[index]);
        char *from, *to;
        check(cudaMalloc(&from, bytes));
        check(cudaMalloc(&to, bytes));
        check(cudaMemset(from, 0x5a, bytes));
        double best = 0;
        for (int round = 0; round < 5; round++) {
            check(cudaDeviceSynchronize());
            auto start = std::chrono::steady_clock::now();
            for (int it = 0; it < repeats; it++) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice));
            check(cudaDeviceSynchronize());
            std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
            best = std::max(best, 1e-9 * bytes * repeats / taken.count());
        }
        printf("%f\n", best);
        check(cudaFree(from));
        check(cudaFree(to));
    }
}
