//! Decodes the thread states that the agent, Kymo's library inside the profiled process, has copied
//! for unwinding: those of GPU launches, and the samples of its timers where perf is refused.

use kymo_abi::message::{AgentMessage, items};
use kymo_abi::python::Activation;
use kymo_abi::timer::TimerSample;
use kymo_linux::arch;
use kymo_linux::perf::RawSample;
use kymo_symbols::Registers;

use crate::python::FrameChain;

/// The size of one encoded Python frame.
const ACTIVATION_BYTES: usize = size_of::<[u64; 2]>();

/// Splits a thread's state into its registers, which come in a signal context's order, and its stack.
pub fn thread_state(bytes: &[u8]) -> Option<(Registers, &[u8])> {
    let (registers, stack) = bytes.split_at_checked(8 * Registers::COUNT)?;
    Some((arch::registers(registers, arch::SIGNAL_ORDER)?, stack))
}

/// Decodes a timer's sample, and the Python frames that came with it.
pub fn timer_sample(payload: &[u8]) -> Option<(RawSample<'_>, FrameChain)> {
    let (sample, tail) = TimerSample::decode(payload)?;
    let (frames, state) =
        tail.split_at_checked(sample.python_frame_count as usize * ACTIVATION_BYTES)?;
    let chain = FrameChain {
        frames: items(frames).map(Activation::decode).collect(),
        is_whole: sample.has_all_python_frames != 0,
    };
    let (registers, stack) = thread_state(state)?;
    Some((
        RawSample {
            registers,
            stack,
            period: sample.cpu_time_ns,
            cpu: 0,
            is_in_kernel: false,
        },
        chain,
    ))
}
