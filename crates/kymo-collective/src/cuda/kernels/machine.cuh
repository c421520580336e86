// What the kernels need of the GPU beyond plain CUDA. Tests that have no GPU replace this file.

// Orders this thread's accesses, and those that it has seen at a barrier, for all ranks.
__device__ void fence() {
#if GPUS > 1
    asm volatile("fence.acq_rel.sys;" ::: "memory");
#else
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
}

// One clock for all of a GPU's blocks.
__device__ long long nanoseconds() {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
    return time;
}

// Called between two looks at a word that is waited on. A GPU runs other warps meanwhile by itself.
__device__ void relax() {}
