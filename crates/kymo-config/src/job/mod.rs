//! The parallel job that a process is a rank of, as its launcher tells through the environment.

pub(crate) mod place;
mod torchrun;

pub use place::{Job, place_of};
