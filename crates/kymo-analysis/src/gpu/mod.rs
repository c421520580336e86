//! Analyses of the kernels that GPUs ran. The sums of GPU events are in `aggregate/accumulators`.

pub mod roofline;
