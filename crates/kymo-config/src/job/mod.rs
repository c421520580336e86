//! The parallel job that a process is a rank of, as its launcher tells through the environment.

mod launcher;
pub(crate) mod place;
mod torchrun;

pub use launcher::rank_and_size;
pub use place::Job;
