//! What the host shares with the kernels, whose files in `kernels/` say what the fields mean.

use std::sync::atomic::AtomicU32;

use super::driver::Address;

/// A set of ranks is a word.
pub const MAX_RANKS: u32 = 64;
pub const THREADS: u32 = 512;
/// The most blocks that a plan has.
pub const MAX_LANES: u64 = 128;
/// A lane begins with the start and the end of its timed rounds.
pub const LANE_BYTES: u64 = 36 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u32)]
pub enum Action {
    #[default]
    End,
    Nothing,
    Store,
    Publish,
    Collect,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Instruction {
    pub awaits: u64,
    pub signals: u64,
    pub from: Address,
    pub to: Address,
    pub bytes: u64,
    pub action: Action,
    pub is_from_input: u32,
}

#[repr(C)]
pub struct Alarm {
    pub is_raised: AtomicU32,
    pub is_stuck: [AtomicU32; MAX_RANKS as usize],
    pub is_missed: [AtomicU32; MAX_RANKS as usize],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Launch {
    pub program: Address,
    pub lanes: Address,
    pub alarm: &'static Alarm,
    pub shifts: [u64; 2],
    pub timeout: i64,
    pub rounds: u64,
    pub untimed: u64,
    pub strides: [u32; 2],
    pub first_rank: u32,
    pub ranks: u32,
    pub root: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span {
    pub start: Address,
    pub bytes: u64,
    pub seed: u64,
    pub element_bytes: u64,
    pub wrong: Address,
}
