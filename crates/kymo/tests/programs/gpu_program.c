// Uses cupti_stand_in.c and NVTX's real headers. Usage: app WHAT [VISIBLE_DEVICES]
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCudaRt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void start_driver(const char *), launch(const char *), move_memory(void), capture(void), replay(void);
void switch_profiler(int), overflow(size_t), hold(void), release(void);

#define KEPT __attribute__((noinline))
KEPT void forward(int count) {
    volatile char large_frame[100000];
    for (large_frame[0] = 0; count--;) launch("_Z5scalePf");
}
// Its frame is found through the frame pointer.
KEPT void with_array(int size) {
    volatile char array[size];
    array[0] = 0, forward(1), array[0] = 1;
}
// GCC aligns this frame anew, and describes it by expressions.
KEPT void realigned(int size, int b, int c, int d, int e, int f, int on_stack) {
    _Alignas(64) volatile char aligned[64];
    volatile char array[size];
    array[0] = aligned[0] = on_stack, forward(1), array[0] = aligned[0];
}
// These four launch from one depth. The twins differ only in a return address.
KEPT void down_to(char *floor) {
    volatile char array[(char *)__builtin_frame_address(0) - floor];
    array[0] = 0, forward(1), array[0] = 1;
}
KEPT void twin_a(char *floor) { down_to(floor), *(volatile char *)floor = 1; }
KEPT void twin_b(char *floor) { down_to(floor), *(volatile char *)floor = 2; }
// Its return addresses then stay where they were, inside the array of `down_to`.
KEPT void padded(char *floor) {
    volatile char padding[1000];
    padding[0] = 0, down_to(floor), padding[0] = 1;
}
KEPT void from_one_depth(void) {
    void (*volatile callers[])(char *) = {twin_a, twin_a, twin_b, padded, down_to};
    for (volatile int i = 0; i < 50; i++) callers[i % 5]((char *)callers - 4096);
}
KEPT void in_handler(int signal) { forward(1); }
KEPT void backward(void) { launch("=reduce \"all\""); }
KEPT void build_graph(void) { capture(); }

static void step(void) {
    nvtxRangePushA("step");
    nvtxRangePushA("forward");
    forward(2);
    nvtxRangePop();
    backward();
    nvtxRangePop();
}

int main(int argc, char **argv) {
#define IS(what) !strcmp(argv[1], what)
    if (IS("unused")) return 0;
    if (IS("unseen")) unsetenv("CUDA_INJECTION64_PATH");
    start_driver(argc > 2 ? argv[2] : "ab");
    nvtxNameCudaStreamA((void *)7, "compute");
    if (IS("train")) step(), step(), move_memory();
    if (IS("flood")) forward(5000);
    if (IS("unusual")) with_array(argc * 999), with_array(argc * 77), signal(SIGUSR1, in_handler), raise(SIGUSR1);
    if (IS("linked")) with_array(argc * 99), realigned(argc, 0, 0, 0, 0, 0, argc), forward(1);
    if (IS("alike")) from_one_depth();
    if (IS("idle")) forward(1), usleep(700000);
    if (IS("overflow")) overflow(12), forward(1);
    if (IS("killed")) forward(5), usleep(400000), raise(SIGKILL);
    if (IS("killed-in-burst")) hold(), forward(5), usleep(600000), raise(SIGKILL);
    if (IS("burst")) hold(), forward(5), usleep(300000), forward(2), release(), usleep(200000), forward(1);
    if (IS("graph")) {
        nvtxRangePushA("captured");
        build_graph();
        nvtxRangePop();
        forward(1);
        usleep(1500000);
        switch_profiler(1);
        nvtxRangePushA("replays");
        for (int i = 0; i < 3; i++) replay();
        nvtxRangePop();
        switch_profiler(0);
        usleep(50000);
    }
}
