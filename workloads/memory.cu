// Memory traffic of known sizes. Build: nvcc -O2 memory.cu
//   memory managed    8 MiB of unified memory go to the device and back, by page faults
//   memory upload N   N times 10^9 bytes are copied to the device
#include <cstdlib>
#include <cstring>
#include <unistd.h>

__global__ void increment(char *bytes) { bytes[blockIdx.x * blockDim.x + threadIdx.x]++; }

int managed() {
    const size_t size = 8 << 20;
    char *bytes;
    if (cudaMallocManaged(&bytes, size)) return 1;
    memset(bytes, 1, size);
    increment<<<size / 256, 256>>>(bytes);
    if (cudaDeviceSynchronize()) return 1;
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != 2) return 1;
    return cudaFree(bytes);
}

int upload(int gigabytes) {
    const size_t size = 250000000;
    void *host, *device;
    if (cudaMallocHost(&host, size) || cudaMalloc(&device, size)) return 1;
    sleep(1); // A monitor needs a reading from before the traffic.
    for (int i = 0; i < 4 * gigabytes; i++)
        if (cudaMemcpy(device, host, size, cudaMemcpyHostToDevice)) return 1;
    return cudaFree(device) || cudaFreeHost(host);
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "managed")) return managed();
    return argc == 3 ? upload(atoi(argv[2])) : 2;
}
