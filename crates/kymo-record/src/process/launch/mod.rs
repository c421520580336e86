//! Starts the profiled program as if Kymo were not between it and its parent.
//!
//! - [`agent_file`] puts the *agent*, Kymo's library for profiled processes, where the loader finds it.
//! - [`spawn`] starts the program with that library preloaded.
//! - [`signals`] passes signals on to the program, with the help of a [`witness`] and a [`proxy`].
//! - [`own_signals`] has what Kymo does to itself with signals.

pub mod agent_file;
pub mod own_signals;
mod platform_links;
pub mod proxy;
pub mod signals;
pub mod spawn;
mod witness;
