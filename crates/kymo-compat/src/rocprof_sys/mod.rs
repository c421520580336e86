//! The drop-ins for the commands of rocprofiler-systems, such as `rocprof-sys-run`. All of them
//! work through [`settings`], which flags, variables and files set.

pub mod attach;
pub mod avail;
pub mod causal;
mod components;
pub mod config;
mod difference;
mod export_filter;
mod folder;
mod function_lists;
pub mod instrument;
mod launcher;
mod metadata;
mod outputs;
mod periods;
mod presets;
pub mod python;
mod recording;
pub mod run;
mod sampling;
pub mod settings;
mod target;
mod value_kinds;
mod windows;
mod xml;
