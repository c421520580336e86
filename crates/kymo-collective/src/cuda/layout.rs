//! The constants and structs that the host shares with the GPU's kernels. Each must match its
//! namesake in `kernels/steps.cuh` or `kernels/checks.cuh`, field for field.
//!
//! A *lane* is one thread block of a rank, with the signals and the scratch buffer that it owns.

use std::sync::atomic::AtomicU32;

use crate::cuda::driver::DeviceAddress;
use crate::operation::BufferOffsets;

/// The most ranks in a group, as a set of ranks is one 64-bit word.
pub const MAX_RANKS: u32 = 64;
/// The threads in a block.
pub const THREADS: u32 = 512;
/// The most blocks that a plan has.
pub const MAX_LANES: u64 = 128;
/// The size of a lane's state. Its first two words are the start and the end of its timed rounds.
pub const LANE_BYTES: u64 = 36 << 10;

/// What an [`Instruction`] does between its waits and its signals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u32)]
pub enum Action {
    /// Marks the end of a list of instructions.
    #[default]
    End,
    Nothing,
    /// Copies from `from` to `to`.
    Store,
    /// Writes from `from` to the scratch buffers of all other ranks.
    Publish,
    /// Copies from the lane's scratch buffer to `to`.
    Collect,
}

/// One instruction of the kernel `kymo_steps`, which waits for signals, acts, and then signals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Instruction {
    /// A bit for each rank whose next signal is awaited.
    pub awaits: u64,
    /// A bit for each rank that is signalled.
    pub signals: u64,
    pub from: DeviceAddress,
    pub to: DeviceAddress,
    pub bytes: u64,
    pub action: Action,
    /// 1 if `from` is in an input buffer and 0 if in an output buffer, whose offsets differ.
    pub is_from_input: u32,
}

/// Flags in the host's memory, by which the host or any kernel makes all waiting kernels give up.
#[repr(C)]
pub struct Alarm {
    pub is_raised: AtomicU32,
    /// For each rank: whether it had long been waiting for another.
    pub is_stuck: [AtomicU32; MAX_RANKS as usize],
    /// For each rank: whether another had long been waiting for it.
    pub is_missed: [AtomicU32; MAX_RANKS as usize],
}

/// How far apart the instruction lists of a kernel's blocks lie, in instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Strides {
    pub rank: u32,
    /// Zero if all lanes of a rank have one list, and each does a share of every action.
    pub lane: u32,
}

/// The parameter of the kernel `kymo_steps`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Launch {
    /// The first instruction of the first block.
    pub program: DeviceAddress,
    /// An array with the address of each rank's lanes.
    pub lanes: DeviceAddress,
    pub alarm: &'static Alarm,
    pub offsets: BufferOffsets,
    /// The longest wait for another rank, in nanoseconds.
    pub timeout: i64,
    /// How often the instructions are run.
    pub rounds: u64,
    /// How many of those rounds come before the clock is started.
    pub untimed: u64,
    pub strides: Strides,
    /// The rank of the grid's first row of blocks.
    pub first_rank: u32,
    pub ranks: u32,
    pub root: u32,
}

/// The parameter of the kernels that write and compare test data.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span {
    pub start: DeviceAddress,
    pub bytes: u64,
    /// Chooses the data. Zero stands for all zeros.
    pub seed: u64,
    pub element_bytes: u64,
    /// A counter to which the number of wrong elements is added.
    pub wrong: DeviceAddress,
}
