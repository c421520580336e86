// Kernels with known answers for counters, PC samples and losses. Build: nvcc -O2 -lineinfo lines.cu
//   lines memory|arithmetic N   N kernels with one slow line of that kind, and then one called `last`
//   lines streams N             N kernels of a millisecond on each of four streams
//   lines mixed N               N kernels that read 536,870,912 bytes, and N that read half as much
//   lines signalled N           N kernels that wait for the host, which answers after each launch
//   lines reset N               N kernels called `last`, each after a cudaDeviceReset
//   lines killed N              launches N kernels of 2 ms; after a second, says how many have run and is killed
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <unistd.h>
#define IS(name) (!strcmp(argv[1], name))
const unsigned WORDS = 1 << 27;
// The tests' captures hold the numbers of its lines, so they must not move.
template <bool is_memory> __global__ void planted(unsigned *words) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, x = index * 2654435761u;
    float y = index;
    if (is_memory)
        for (int i = 0; i < 64; i++) x = (words[x % WORDS] + x) * 2654435761u + 1; // slow memory
    else
        for (int i = 0; i < 2048; i++) y = __sinf(y) + 1; // slow arithmetic
    if (x == 1 || y == -1) words[0] = 1;
}

__device__ void spend(long cycles) { for (long start = clock64(); clock64() - start < cycles;); }
__global__ void last() { spend(2000000); }
__global__ void beside() { spend(2000000); }
__global__ void queued(volatile int *done) { spend(4000000), *done = *done + 1; }

// It gives up after some seconds, so that a profiler that holds up the host cannot hang the GPU.
__global__ void await(volatile int *flag) {
    for (long start = clock64(); !flag[0] && clock64() - start < 4000000000;);
    flag[1] = flag[0];
}

template <int share> __global__ void scan(uint4 *words) {
    if (words[blockIdx.x * blockDim.x + threadIdx.x].x == 1) words[0].y = share;
}

int main(int argc, char **argv) {
    unsigned *words;
    volatile int *flag;
    cudaStream_t streams[4];
    if (argc != 3 || cudaMalloc(&words, 8ul * WORDS) || cudaMemset(words, 0, 8ul * WORDS)) return 2;
    if (cudaMallocHost((void **)&flag, 8) || cudaDeviceSynchronize()) return 1;
    *flag = 0;
    for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);

    auto end_it = [=] { sleep(1), printf("finished=%d\n", *flag), fflush(stdout), raise(SIGKILL); };
    if (IS("killed")) std::thread(end_it).detach();

    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < atoi(argv[2]); i++) {
        if (IS("memory")) planted<true><<<1024, 256>>>(words);
        if (IS("arithmetic")) planted<false><<<4096, 256>>>(words);
        if (IS("streams"))
            for (auto stream : streams) beside<<<1, 32, 0, stream>>>();
        if (IS("mixed")) {
            scan<1><<<WORDS / 1024, 256>>>((uint4 *)words);
            scan<2><<<WORDS / 2048, 256>>>((uint4 *)(words + WORDS));
        }
        if (IS("reset")) cudaDeviceReset(), last<<<128, 32>>>();
        if (IS("killed")) queued<<<1, 1>>>(flag);
        if (IS("signalled")) {
            flag[0] = 0, await<<<1, 1>>>(flag), flag[0] = 1;
            if (cudaDeviceSynchronize() || !flag[1]) return 1;
        }
    }
    if (IS("memory") || IS("arithmetic")) last<<<128, 32>>>();
    if (cudaDeviceSynchronize()) return 1;
    std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    printf("us_per_launch=%.3f\n", took.count() / atoi(argv[2]));
}
