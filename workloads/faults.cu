// faults KIND [repaired]: a GPU program with one fault planted, or the same without it. It times itself.
// Build: nvcc -O2 -g faults.cu
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>

#define IS(name) (!strcmp(argv[1], name))

static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// These take as long as they are told, at any clock rate. With four, none is the hot one.
__device__ void spend(long nanoseconds) {
    long start, time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    while (time - start < nanoseconds);
}
#define KERNEL(name) __global__ void name(long nanoseconds) { spend(nanoseconds); }
KERNEL(embed) KERNEL(attend) KERNEL(project) KERNEL(normalise) KERNEL(planted)

__global__ void add_one(float *values, int first) { values[first + blockIdx.x]++; }

static void usual(long microseconds) {
    for (auto kernel : {embed, attend, project, normalise}) kernel<<<1, 1>>>(microseconds * 1000 / 4);
}

__attribute__((noinline)) void prepare_batch(double seconds) {
    for (double end = now() + seconds; now() < end;)
        for (volatile int step = 0; step < 5000;) step = step + 1;
}

int main(int argc, char **argv) {
    const bool is_planted = argc < 3;
    const int rounds = 40, values = 3000;
    const size_t bytes = 128 << 20;
    float *device, *host = (float *)memset(malloc(bytes), 1, bytes);
    if (argc < 2 || cudaMalloc(&device, bytes)) return 2;
    if (IS("pageable") && !is_planted && cudaHostRegister(host, bytes, 0)) return 1;
    // CUDA loads a kernel at its first launch.
    usual(0), planted<<<1, 1>>>(0), add_one<<<1, 1>>>(device, 0), cudaDeviceSynchronize();

    double start = now();
    for (int round = 0; round < rounds; round++) {
        if (IS("hot")) usual(8000), planted<<<1, 1>>>(is_planted ? 20000000 : 0);
        // The repair prepares the next batch while the GPU works.
        if (IS("idle")) usual(12000), is_planted && cudaDeviceSynchronize(), prepare_batch(0.008);
        if (IS("pageable")) cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice), usual(24000);
        if (IS("small")) {
            usual(8000), cudaDeviceSynchronize();
            for (int i = 0; i < (is_planted ? values : 1); i++) add_one<<<is_planted ? 1 : values, 1>>>(device, i);
        }
    }
    if (cudaDeviceSynchronize()) return 1;
    printf("inner=%.6f\n", now() - start);
}
