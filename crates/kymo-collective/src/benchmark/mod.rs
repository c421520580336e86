//! The command `kymo collective`, which measures a collective over a range of sizes and prints the
//! table of NVIDIA's benchmark nccl-tests. Start reading at `command`.

pub mod command;
pub mod flags;
mod gpu_flags;
mod measuring;
mod results;
mod start;
mod sweep;
mod table;
mod tuned;
