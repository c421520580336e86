//! What passes over the recorder's socket.
//!
//! ```text
//! agent                          recorder
//!   Hello, with the shared file ─►
//!   then for each module that may have functions to trace:
//!   Module                      ─►
//!                               ◄─ Skip, or Reserve
//!   Reserved                    ─►
//!                               ◄─ Code, Patches
//!   Applied                     ─►
//! ```
//!
//! The agent then closes the socket and holds no descriptor. For a library that is loaded later,
//! it connects again and starts at `Module`.

use crate::wire_enum;

/// The variable that names the recorder: the letters in [`wish`] that apply, the period of sampling
/// timers in nanoseconds or zero, and then the fields in [`field`], each after a colon.
pub const RECORDER_VARIABLE: &str = "KYMO_RECORDER";
/// How much of its command line an agent sends, with a zero after each argument.
pub const MAX_ARGUMENT_BYTES: usize = 8192;
/// The variables through which CUDA's driver, NVTX and Kokkos call the agent. Their value is its path.
pub const INJECTION_VARIABLES: [&str; 3] = [
    "CUDA_INJECTION64_PATH",
    "NVTX_INJECTION64_PATH",
    "KOKKOS_TOOLS_LIBS",
];

/// The places of the fields in [`RECORDER_VARIABLE`].
pub mod field {
    /// The name of the recorder's abstract socket. After its last dash comes the number of seccomp
    /// filters that the recorder has.
    pub const SOCKET: usize = 1;
    /// What to count in each dispatch, between commas.
    pub const DISPATCH_COUNTERS: usize = 2;
    /// What to count on each device over time.
    pub const DEVICE_COUNTERS: usize = 3;
    /// The method of PC sampling, by rocprofiler-sdk's number, a comma, and its interval. Zero leaves
    /// either to the agent.
    pub const PC_SAMPLING: usize = 4;
    /// In a causal run, the path of the file that holds the [`crate::causal::Lab`].
    pub const CAUSAL_FILE: usize = 5;
    /// Which launches of each kernel are counted, from 1 on: `FIRST-LAST`, between commas.
    pub const COUNTED_LAUNCHES: usize = 6;
    /// The microseconds between two readings of a device's counters.
    pub const DEVICE_MICROS: usize = 7;
    /// The architecture of AMD's GPUs, for the counters that the agent defines.
    pub const ARCHITECTURE: usize = 8;
    /// The path of the [`crate::process_table::ProcessTable`]. Without one, every process joins.
    pub const PROCESS_TABLE: usize = 9;
}

/// What the recorder wants of the agent.
pub mod wish {
    /// Every module is offered.
    pub const FUNCTIONS: u8 = b'F';
    /// Every call of CUDA, HIP and HSA is recorded, with its arguments.
    pub const ALL_GPU_CALLS: u8 = b'A';
    /// Each launch comes with its stack, and PyTorch's backward operators are marked.
    pub const LAUNCH_STACKS: u8 = b'L';
    /// The recorder must read the mappings for those stacks while the process lives, as perf is denied.
    pub const LINGER: u8 = b'M';
    /// Each node of a graph comes with its stack.
    pub const GRAPH_STACKS: u8 = b'G';
    /// Calls that wait for a lock are wrapped.
    pub const LOCKS: u8 = b'W';
    /// Python's calls are traced.
    pub const PYTHON: u8 = b'P';
    /// So are its calls of built-in functions.
    pub const PYTHON_BUILTINS: u8 = b'C';
    /// Each comes with its arguments.
    pub const PYTHON_ARGUMENTS: u8 = b'V';
    /// PyTorch's operators and modules are marked.
    pub const TORCH: u8 = b'T';
    /// A kernel is counted only if the recorder wants its name.
    pub const KERNEL_NAMES: u8 = b'K';
    /// Only the launches in [`super::field::COUNTED_LAUNCHES`] are.
    pub const KERNEL_LAUNCHES: u8 = b'N';
    /// Each instance of a counter is sent, and not only their sum.
    pub const INSTANCES: u8 = b'I';
}

/// Where an ELF header has its flags, which x86-64 does not use.
pub const ELF_FLAGS: core::ops::Range<usize> = 48..52;
/// The flags of a file that carries its plan. Rewritten files rely on this value.
pub const INSTRUMENTED: [u8; 4] = *b"KYMO";
/// The function, `int (const char *socket)`, that makes an injected agent join. It returns zero or
/// an error number.
pub const ATTACH_FUNCTION: &str = "kymo_attach";

/// The bits of the third word of [`Step::Module`].
pub mod module {
    /// It is the program itself.
    pub const EXECUTABLE: u64 = 1;
    /// Its code may be running, so the agent cannot patch it.
    pub const RUNNING: u64 = 2;
    /// Its file carries a plan.
    pub const INSTRUMENTED: u64 = 4;
}

/// Launchers give a process its rank in these. The agent sends them, as a process may end or overwrite
/// its environment before the recorder has looked.
#[rustfmt::skip]
pub const RANK_VARIABLES: [&str; 20] = [
    "MASTER_PORT", "RANK", "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
    "MPIRUN_ID", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
    "FLUX_TASK_RANK", "FLUX_JOB_SIZE",
    "PMI_RANK", "PMI_SIZE",
    "PALS_RANKID",
    "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS",
    "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SIZE",
];

/// In [`Step::Hello`]: this is no new image, but one that is known from the process table.
pub const WAS_IDLE: u64 = 1 << 32;

/// Without it, AddressSanitizer ends a program in which any library is loaded before its own.
pub const ASAN_OPTION: &core::ffi::CStr = c"verify_asan_link_order=0";

wire_enum! {
    /// What a frame's words and payload mean.
    Step {
        /// Ring count, ticks, parent's pid, and for a fork the pid of the process that it is a copy
        /// of. Payload, each ended by a zero byte: the executable's path, `NAME=value` for each of
        /// [`RANK_VARIABLES`] that is set, an empty text, and the arguments. In a PID namespace that
        /// the recorder is outside of, the upper half of the third word is the process's own pid.
        /// The fourth word also has [`WAS_IDLE`] if it applies.
        Hello = 1,
        /// Load bias, first address, the bits in [`module`], the probe's address.
        Module = 2,
        /// The module is left alone.
        Skip = 3,
        /// The bytes of trampolines needed within reach of the module, the bytes of counters before
        /// them, and a key for their contents. With the counters' file, if there are any.
        /// Payload: a [`crate::meter::Metric`] for each thing to measure in regions.
        Reserve = 4,
        /// The address of the trampolines, or zero, and whether they are there from before.
        Reserved = 5,
        /// The offset of `.eh_frame_hdr`. Payload: the trampolines, unless they are there.
        Code = 6,
        /// Payload: for each patch an address (`u64`), a length (`u8`), the old and new bytes.
        Patches = 7,
        /// Zero, or the error number that kept the module unchanged. For the first module of a
        /// process image, the two fields of a [`CallCost`] follow.
        Applied = 8,

        /// From `kymo control`: a number for its wish. The answer has the same step.
        Control = 9,
        /// Payload: a kernel's symbol. The answer has the same step, and says whether to count it.
        Kernel = 10,
    }
}

/// The head of one step; `payload_bytes` bytes follow it.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// What the frame means.
    pub step: Step,
    /// The numbers that the step describes.
    pub words: [u64; 4],
    /// The length of the payload.
    pub payload_bytes: u32,
}

impl Frame {
    /// The size of an encoded frame.
    pub const BYTES: usize = 40;

    /// A frame with one word and no payload.
    pub const fn new(step: Step, word: u64) -> Self {
        Self {
            step,
            words: [word, 0, 0, 0],
            payload_bytes: 0,
        }
    }

    /// The frame as it is sent.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let first = u64::from(self.step as u32) | u64::from(self.payload_bytes) << 32;
        let mut bytes = [0; Self::BYTES];
        for (slot, word) in bytes
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip([first].iter().chain(&self.words))
        {
            *slot = word.to_le_bytes();
        }
        bytes
    }

    /// The frame that was sent, unless its step is unknown.
    pub fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let (first, rest) = bytes.as_chunks().0.split_first()?;
        let first = u64::from_le_bytes(*first);
        Some(Self {
            step: Step::from_wire(first as u32)?,
            words: <[[u8; 8]; 4]>::try_from(rest).ok()?.map(u64::from_le_bytes),
            payload_bytes: (first >> 32) as u32,
        })
    }
}

/// The file name of the Python code on which the agent measures a [`CallCost`]. Its calls are not stored.
pub const SPECIMEN_FILE: &core::ffi::CStr = c"<kymo>";

/// What tracing adds to one call, in thousandths of a tick. Zero if it has not been measured.
#[derive(Clone, Copy, Default)]
pub struct CallCost {
    /// All of it.
    pub whole: u64,
    /// The part between the timestamps of the call's entry and exit.
    pub inside: u64,
}

impl CallCost {
    /// The mean over `calls` calls, given the sums of their ticks.
    pub fn of(calls: usize, whole: u64, inside: u64) -> Self {
        let mean = |ticks: u64| ticks.saturating_mul(1000) / calls.max(1) as u64;
        Self {
            whole: mean(whole),
            inside: mean(inside),
        }
    }
}
