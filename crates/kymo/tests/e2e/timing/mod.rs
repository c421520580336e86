//! The tests whose answers depend on timing: sampled shares, lengths of waits, and edges of windows.
//!
//! Each runs while no other test does, as `support::turns` sees to for any module named `timing`.
//! None is repeated until it passes. Where one recording is too noisy, a fixed number are pooled.

mod accuracy;
mod causal;
mod clocks;
mod diagnosis;
mod findings;
mod probe_cost;
mod python_runtime;
mod sampling;
mod waits;
mod windows;
