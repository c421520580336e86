//! Records the calls of MPI. What a call has done is told after it has succeeded, when its handles
//! are known to be valid.

mod abi;
mod arguments;
pub mod calls;
mod collectives;
mod communicators;
pub mod form;
pub mod functions;
mod requests;
pub mod shape;
pub mod unrecorded;
mod world;
