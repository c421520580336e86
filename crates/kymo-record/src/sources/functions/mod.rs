//! Traces a program's functions, by patching their entries and exits while it runs.
//!
//! The recorder does all the planning. The *agent*, which is Kymo's library in the profiled process, offers
//! each binary that it loads, and copies the planned patches into place. A patch jumps to a *trampoline*,
//! which calls a *probe* that records the function's *probe id*.
//!
//! | Module | Its job |
//! |---|---|
//! | `source` | Connects the rest to the recording |
//! | `planner`, `module_plan` | Make one plan for each binary, which all processes share |
//! | `handshake` | Gives a process its patches |
//! | `wanted`, `installed`, `process_code` | Switch patches on and off in a running process |
//! | `injection` | Loads the agent into a process that Kymo attaches to |
//! | `names`, `declarations` | Turn probe ids into names and source files |
//! | `coverage`, `hit_counters` | Count how often each function or block runs |
//! | [`region_metrics`] | Chooses what is measured in calls, beside their time |
//! | [`offline`] | Plans without recording, for `kymo instrument` and `--simulate` |

mod coverage;
mod declarations;
mod handshake;
mod hit_counters;
mod injection;
mod installed;
mod module_plan;
mod names;
pub mod offline;
mod planner;
mod process_code;
pub mod region_metrics;
mod source;
mod wanted;

pub use planner::Planner;
pub use source::FunctionSource;
