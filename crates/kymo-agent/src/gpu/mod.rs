//! Records the work of NVIDIA's and AMD's GPUs, and the ranges that describe it.

pub mod cuda;
pub mod flusher;
pub mod gpu_calls;
pub mod kernel_filter;
pub mod launch_stack;
pub mod nvtx;
pub mod rocm;
pub mod source;
pub mod torch;
