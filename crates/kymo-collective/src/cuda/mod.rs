//! The CUDA transport: each rank is a set of buffers and a stream of one process, on the GPUs
//! present.
//!
//! Separate processes would take turns at a GPU that they share, and kernels of different streams
//! need not run at once. So in the tiers that only store, one cooperative kernel holds all of a
//! GPU's ranks. In the tiers that use copy engines each rank has its stream, and one thread
//! enqueues the work of all, in an order that cannot deadlock.
//!
//! | Files | Job |
//! |---|---|
//! | `library`, `driver`, `compiler`, `gpu`, `stream` | Thin wrappers of NVIDIA's libraries |
//! | `kernels/`, `layout`, `memory` | The GPU's code, and the data that it shares with the host |
//! | `turns`, `program` | Translate schedules into instructions and calls, without a GPU |
//! | `ranks`, `waiting`, `running`, `timing`, `checking` | Run, time and check those programs |
//! | `group` | Offers all that as a [`Group`](crate::group::Group) |

mod checking;
mod compiler;
mod driver;
mod gpu;
pub mod group;
mod layout;
mod library;
mod memory;
mod program;
mod ranks;
mod running;
mod stream;
mod timing;
mod turns;
mod waiting;
