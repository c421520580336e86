// A graph of 64 kernels on two named streams, captured once and replayed 100 times.
// Build: nvcc -O2 -g graph.cu
//   graph [PAUSE]    waits this many seconds between the capture and cudaProfilerStart
#include <cstdlib>
#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCudaRt.h>
#include <unistd.h>

__global__ void left() {}
__global__ void right() {}
__global__ void outside() {}

__noinline__ void capture_side(const char *range, void (*kernel)(), cudaStream_t stream) {
    nvtxRangePushA(range);
    for (int i = 0; i < 32; i++) kernel<<<1, 32, 0, stream>>>();
    nvtxRangePop();
}

int main(int argc, char **argv) {
    cudaStream_t first, second;
    cudaEvent_t fork, join;
    cudaGraph_t graph;
    cudaGraphExec_t replayed;
    if (cudaStreamCreate(&first) || cudaStreamCreate(&second)) return 1;
    if (cudaEventCreate(&fork) || cudaEventCreate(&join)) return 1;
    nvtxNameCudaStreamA(first, "first");
    nvtxNameCudaStreamA(second, "second");

    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    cudaEventRecord(fork, first);
    cudaStreamWaitEvent(second, fork);
    capture_side("left side", left, first);
    capture_side("right side", right, second);
    cudaEventRecord(join, second);
    cudaStreamWaitEvent(first, join);
    if (cudaStreamEndCapture(first, &graph) || cudaGraphInstantiate(&replayed, graph)) return 1;

    outside<<<1, 1, 0, first>>>();
    if (argc > 1) usleep(atof(argv[1]) * 1e6);
    cudaProfilerStart();
    for (int i = 0; i < 100; i++) {
        nvtxRangePushA("replay");
        if (cudaGraphLaunch(replayed, first)) return 1;
        nvtxRangePop();
    }
    cudaProfilerStop();
    outside<<<1, 1, 0, second>>>();
    return cudaDeviceSynchronize();
}
