//! Records the calls of parallel runtimes, and the regions that a program names.
//!
//! [`imports`] finds a module's imports in a [`table`], and points them at [`wrappers`].

pub mod call;
mod callee;
pub mod imports;
mod kokkos;
mod locks;
mod mpi;
pub mod names;
mod old_kokkos;
mod ompt;
mod polls;
pub mod regions;
pub mod source;
pub mod table;
mod tables;
pub mod user;
mod wrappers;
