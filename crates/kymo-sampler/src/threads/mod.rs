//! The profiled program's threads: whether each runs or waits, and how much time each of its samples
//! stands for.

pub mod child_clocks;
pub mod counters;
pub mod cpu_time;
pub mod handovers;
pub mod lock_step;
pub mod marker_samples;
pub mod period_draw;
pub mod schedstat;
pub mod states;
pub mod switch_rate;
pub mod table;
pub mod tick_weights;
pub mod wait_stacks;
pub mod wake_balance;
pub mod young_threads;
