//! How a profiled process *joins* the recorder, and has its code patched, over the recorder's socket.
//!
//! The agent is Kymo's library in that process. Each step of the exchange is a [`Frame`] of a fixed
//! size, which holds one of the structs below. A payload of any length may follow a frame.
//!
//! ```text
//! agent                               recorder
//!   Hello, with the shared file      ─►
//!   then for each module that may have functions to trace:
//!   ModuleOffer                      ─►
//!                                    ◄─ Skip, or Reserve
//!   Reserved                         ─►
//!                                    ◄─ Trampolines, Patches
//!   Applied                          ─►
//! ```
//!
//! The agent then closes the socket and holds no descriptor. For a library that is loaded later,
//! it connects again and starts at [`ModuleOffer`].

use bytemuck::{Pod, Zeroable};

use crate::message::split_off;
use crate::wire::wire_enum;

/// How much of its command line an agent sends, with a zero after each argument.
pub const MAX_ARGUMENT_BYTES: usize = 8192;
/// The variables through which CUDA's driver, NVTX and Kokkos call the agent. Their value is its path.
pub const INJECTION_VARIABLES: [&str; 3] = [
    "CUDA_INJECTION64_PATH",
    "NVTX_INJECTION64_PATH",
    "KOKKOS_TOOLS_LIBS",
];
/// The injection variables that the agent puts back for a child whose environment has lost them.
/// Kokkos refuses to start if its two variables differ, so its own is left to the program.
pub const RESTORED_INJECTION_VARIABLES: [&str; 2] =
    [INJECTION_VARIABLES[0], INJECTION_VARIABLES[1]];

/// Where an ELF header has its flags, which x86-64 does not use.
pub const ELF_FLAGS: core::ops::Range<usize> = 48..52;
/// The ELF flags of a file to which `kymo instrument` has added a plan of patches. Files from
/// earlier versions rely on this value.
pub const INSTRUMENTED: [u8; 4] = *b"KYMO";
/// The agent's function, `int (const char *socket)`, that makes it join after it has been injected
/// into a running process. The function returns zero or an error number.
pub const ATTACH_FUNCTION: &str = "kymo_attach";

/// The variables in which launchers give a process its rank. The agent sends them, as a process may
/// end or overwrite its environment before the recorder has looked.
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

/// The option without which AddressSanitizer ends a program that loads any library before its own.
pub const ASAN_OPTION: &core::ffi::CStr = c"verify_asan_link_order=0";

/// The file name of the Python code on which the agent measures a [`CallCost`]. The calls of that
/// code are not stored.
pub const SPECIMEN_FILE: &core::ffi::CStr = c"<kymo>";

wire_enum! {
    /// Which struct a [`Frame`] holds.
    Step {
        /// A [`Hello`].
        Hello = 1,
        /// A [`ModuleOffer`].
        Module = 2,
        /// A [`Skip`].
        Skip = 3,
        /// A [`Reserve`].
        Reserve = 4,
        /// A [`Reserved`].
        Reserved = 5,
        /// A [`Trampolines`].
        Code = 6,
        /// A [`Patches`].
        Patches = 7,
        /// An [`Applied`].
        Applied = 8,
        /// A [`ControlRequest`] or its [`ControlAnswer`].
        Control = 9,
        /// A [`KernelQuery`] or its [`KernelAnswer`].
        Kernel = 10,
    }
}

/// A struct that a [`Frame`] can hold.
pub trait FrameBody: Pod {
    /// The step that this struct belongs to.
    const STEP: Step;
}

/// Declares the struct of one step.
macro_rules! frame_body {
    ($(#[$doc:meta])* $name:ident for $step:ident { $($fields:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name { $($fields)* }

        impl FrameBody for $name {
            const STEP: Step = Step::$step;
        }
    };
}

frame_body! {
    /// A process image (a process between two `exec`s) joins, and passes the file that holds its
    /// ring buffers. The payload is the image's *identity*, whose texts each end with a zero byte:
    /// the executable's path, `NAME=value` for each of [`RANK_VARIABLES`] that is set, an empty
    /// text, and the arguments.
    Hello for Hello {
        /// How many rings the file has room for.
        pub ring_count: u64,
        /// When the image joined.
        pub ticks: u64,
        /// The id of the process's parent.
        pub parent_pid: u32,
        /// The process's own id in a PID namespace that the recorder is outside of, or else zero.
        pub inner_pid: u32,
        /// The id of the process that this one is a fork of, or zero after an `exec`.
        pub forked_from: u32,
        /// Not zero if the recorder knows this image already, from the process table.
        pub was_idle: u32,
    }
}

frame_body! {
    /// The agent offers a loaded executable or library for patching.
    ModuleOffer for Module {
        /// What the loader has added to the addresses in the module's file.
        pub bias: u64,
        /// The module's lowest address.
        pub first_address: u64,
        /// The bits [`Self::EXECUTABLE`], [`Self::RUNNING`] and [`Self::INSTRUMENTED`].
        pub flags: u64,
        /// The address of the agent's probe, which the trampolines call.
        pub probe: u64,
    }
}

impl ModuleOffer {
    /// The module is the program itself.
    pub const EXECUTABLE: u64 = 1;
    /// The module's code may be running, so the agent cannot patch it.
    pub const RUNNING: u64 = 2;
    /// The module's file carries a plan of patches.
    pub const INSTRUMENTED: u64 = 4;

    /// Whether one of the bits above is set.
    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }
}

frame_body! {
    /// The recorder leaves the module alone. The payload is that of [`Reserve`].
    Skip for Skip {}
}

frame_body! {
    /// The recorder asks for memory within a jump's reach of the module. It passes the file of the
    /// coverage counters, if there are any. The payload is a [`Metric`](crate::region_metrics::Metric) for each
    /// thing to measure in traced functions.
    Reserve for Reserve {
        /// The size of the trampolines.
        pub trampoline_bytes: u64,
        /// The size of the counters, which lie just before the trampolines.
        pub counter_bytes: u64,
        /// Identifies the trampolines' contents, so that the agent can reuse equal ones.
        pub key: u64,
    }
}

frame_body! {
    /// The agent says where the trampolines go.
    Reserved for Reserved {
        /// The trampolines' address, or zero if no memory is within reach.
        pub address: u64,
        /// Not zero if the trampolines are there from an earlier offer.
        pub is_filled: u64,
    }
}

frame_body! {
    /// The payload is the trampolines' code and unwind tables, unless the agent has those already.
    Trampolines for Code {
        /// The offset of `.eh_frame_hdr` in the trampolines' memory.
        pub unwind_index_offset: u64,
    }
}

frame_body! {
    /// The payload is a sequence of encoded [`CodePatch`]es.
    Patches for Patches {}
}

frame_body! {
    /// The agent reports on the patches.
    Applied for Applied {
        /// Zero, or the number of the error that kept the module unchanged.
        pub error: u64,
        /// What the probe costs. Only the first module of a process image has this.
        pub probe_cost: CallCost,
    }
}

frame_body! {
    /// A command from `kymo control`.
    ControlRequest for Control {
        /// The command's number. The recorder hangs up on one that it does not know.
        pub command: u64,
    }
}

frame_body! {
    /// The recorder's answer to a [`ControlRequest`]. The payload has the paths of its control files,
    /// between zero bytes.
    ControlAnswer for Control {
        /// Not zero if the recorder is recording.
        pub is_recording: u64,
    }
}

frame_body! {
    /// The agent asks whether to read GPU counters for a kernel. The payload is the kernel's symbol.
    KernelQuery for Kernel {}
}

frame_body! {
    /// The recorder's answer to a [`KernelQuery`].
    KernelAnswer for Kernel {
        /// Not zero if the kernel is to be counted.
        pub is_counted: u64,
    }
}

/// The room in a frame for its [`FrameBody`].
const BODY_BYTES: usize = 32;

/// One step, as it passes over the socket. A payload of `payload_bytes` follows it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    step: u32,
    /// The length of the payload.
    pub payload_bytes: u32,
    body: [u8; BODY_BYTES],
}

impl Frame {
    /// The size of an encoded frame.
    pub const BYTES: usize = size_of::<Self>();

    /// Makes the frame that holds `body`, and announces a payload of `payload_bytes`.
    pub fn new<Body: FrameBody>(body: &Body, payload_bytes: usize) -> Self {
        const { assert!(size_of::<Body>() <= BODY_BYTES) };
        let mut frame = Self {
            step: Body::STEP as u32,
            payload_bytes: payload_bytes as u32,
            body: [0; BODY_BYTES],
        };
        for (target, byte) in frame.body.iter_mut().zip(bytemuck::bytes_of(body)) {
            *target = *byte;
        }
        frame
    }

    /// Returns the frame's step, unless that is unknown.
    pub fn step(&self) -> Option<Step> {
        Step::from_wire(self.step)
    }

    /// Returns the struct in the frame, unless the frame is of another step.
    pub fn body<Body: FrameBody>(&self) -> Option<Body> {
        if self.step() != Some(Body::STEP) {
            return None;
        }
        let (body, _) = split_off(&self.body)?;
        Some(body)
    }

    /// Returns the frame as it is sent.
    pub fn encode(self) -> [u8; Self::BYTES] {
        bytemuck::cast(self)
    }

    /// Returns the frame that was sent as these bytes.
    pub fn decode(bytes: [u8; Self::BYTES]) -> Self {
        bytemuck::cast(bytes)
    }
}

/// A change to a module's code. It is sent as the address (`u64`), the length (`u8`), and then the
/// old and the new bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodePatch<'a> {
    /// Where the code lies in the process.
    pub address: u64,
    /// The bytes that must be there, or the module is not the one that was planned for.
    pub old: &'a [u8],
    /// The bytes to write, of the same length.
    pub new: &'a [u8],
}

impl<'a> CodePatch<'a> {
    /// Appends the patch to a payload, in several pieces if its length does not fit in a byte.
    pub fn encode(&self, payload: &mut impl Extend<u8>) {
        const MAX_PIECE: usize = u8::MAX as usize;
        let mut address = self.address;
        for (old, new) in self.old.chunks(MAX_PIECE).zip(self.new.chunks(MAX_PIECE)) {
            payload.extend(address.to_le_bytes());
            payload.extend([old.len() as u8]);
            payload.extend(old.iter().chain(new).copied());
            address += old.len() as u64;
        }
    }

    /// Reads the patches of a payload, as far as they are whole.
    pub fn decode_all(mut payload: &'a [u8]) -> impl Iterator<Item = Self> {
        core::iter::from_fn(move || {
            let (address, rest) = split_off(payload)?;
            let (length, rest) = split_off::<u8>(rest)?;
            let (old, rest) = rest.split_at_checked(length.into())?;
            let (new, rest) = rest.split_at_checked(length.into())?;
            payload = rest;
            Some(Self { address, old, new })
        })
    }
}

/// What tracing adds to one call, in thousandths of a tick. All zero is a cost that was not measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CallCost {
    /// All that is added, as the function's caller sees it.
    pub whole: u64,
    /// The part between the timestamps of the call's entry and exit.
    pub inside: u64,
}

impl CallCost {
    /// Returns the mean cost of `calls` calls, given the sums of their ticks.
    pub fn of(calls: usize, whole: u64, inside: u64) -> Self {
        let mean = |ticks: u64| ticks.saturating_mul(1000) / calls.max(1) as u64;
        Self {
            whole: mean(whole),
            inside: mean(inside),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELLO: Hello = Hello {
        ring_count: 8,
        ticks: 1234,
        parent_pid: 10,
        inner_pid: 0,
        forked_from: 9,
        was_idle: 1,
    };

    #[test]
    fn a_frame_is_its_step_its_payloads_length_and_its_padded_body() {
        let mut expected = [0; 40];
        expected[0] = 9;
        expected[4..6].copy_from_slice(&[44, 1]);
        expected[8] = 2;
        let frame = Frame::new(&ControlRequest { command: 2 }, 300);
        assert_eq!(frame.encode(), expected);
    }

    #[test]
    fn a_body_that_fills_the_frame_arrives_whole() {
        let frame = Frame::decode(Frame::new(&HELLO, 5).encode());
        assert_eq!(frame.body(), Some(HELLO));
        assert_eq!(frame.payload_bytes, 5);
    }

    #[test]
    fn a_frame_is_not_read_as_another_step() {
        assert_eq!(Frame::new(&HELLO, 0).body::<ModuleOffer>(), None);
        assert_eq!(Frame::new(&Skip {}, 0).body::<Patches>(), None);
    }

    #[test]
    fn a_frame_of_an_unknown_step_has_no_body() {
        let frame = Frame::decode([0xff; Frame::BYTES]);
        assert_eq!(frame.step(), None);
        assert_eq!(frame.body::<Hello>(), None);
    }

    #[test]
    fn a_patch_is_its_address_its_length_and_both_versions() {
        let patch = CodePatch {
            address: 0x0102,
            old: b"ab",
            new: b"cd",
        };
        let mut payload = Vec::new();
        patch.encode(&mut payload);
        assert_eq!(payload, b"\x02\x01\0\0\0\0\0\0\x02abcd");
        assert!(CodePatch::decode_all(&payload).eq([patch]));
    }

    #[test]
    fn a_long_patch_is_sent_in_adjoining_pieces() {
        let patch = CodePatch {
            address: 1000,
            old: &[1; 600],
            new: &[2; 600],
        };
        let mut payload = Vec::new();
        patch.encode(&mut payload);
        let pieces = CodePatch::decode_all(&payload).map(|piece| (piece.address, piece.new.len()));
        assert!(pieces.eq([(1000, 255), (1255, 255), (1510, 90)]));
    }

    #[test]
    fn a_patch_that_is_cut_short_is_not_applied_in_part() {
        let payload = b"\x02\x01\0\0\0\0\0\0\x02abc";
        assert_eq!(CodePatch::decode_all(payload).next(), None);
    }

    #[test]
    fn a_calls_cost_is_the_mean_in_thousandths() {
        let cost = CallCost::of(4, 10, 3);
        assert_eq!((cost.whole, cost.inside), (2500, 750));
        assert_eq!(CallCost::of(0, 0, 0), CallCost::default());
    }
}
