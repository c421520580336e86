// Copies and kernels on two streams and two threads. Build: nvcc -O2 copies.cu
//   copies          exits normally
//   copies kill     waits for its work and for one flush, then dies by SIGKILL
#include <csignal>
#include <cstring>
#include <thread>
#include <unistd.h>
#include <vector>

const size_t BYTES = 1 << 20;
const int ROUNDS = 10;

template <typename T> __global__ void scale(T *values, T factor) {
    values[blockIdx.x * blockDim.x + threadIdx.x] *= factor;
}

void work() {
    std::vector<char> host(BYTES);
    float *a, *b;
    cudaStream_t stream;
    if (cudaMalloc(&a, BYTES) || cudaMalloc(&b, BYTES) || cudaStreamCreate(&stream)) _exit(1);
    for (int i = 0; i < ROUNDS; i++) {
        cudaMemsetAsync(b, 0, BYTES, stream);
        cudaMemcpyAsync(a, host.data(), BYTES, cudaMemcpyHostToDevice, stream);
        scale<<<BYTES / sizeof(float) / 256, 256, 0, stream>>>(a, 2.0f);
        cudaMemcpyAsync(b, a, BYTES, cudaMemcpyDeviceToDevice, stream);
        cudaMemcpyAsync(host.data(), b, BYTES, cudaMemcpyDeviceToHost, stream);
    }
    if (cudaStreamSynchronize(stream)) _exit(1);
}

int main(int argc, char **argv) {
    std::thread other(work);
    work();
    other.join();
    if (argc > 1 && !strcmp(argv[1], "kill")) {
        usleep(300000);
        raise(SIGKILL);
    }
}
