//! Decodes the thread states that the agent, Kymo's library inside the profiled process, has copied
//! for unwinding: those of GPU launches, and the samples of its timers where perf is refused.

use kymo_abi::python::Activation;
use kymo_linux::arch;
use kymo_linux::perf::RawSample;
use kymo_symbols::Registers;

use crate::python::FrameChain;

/// Splits a thread's state into its registers, which come in a signal context's order, and its stack.
pub fn thread_state(bytes: &[u8]) -> Option<(Registers, &[u8])> {
    let (registers, stack) = bytes.split_at_checked(8 * Registers::COUNT)?;
    Some((arch::registers(registers, arch::SIGNAL_ORDER)?, stack))
}

/// Decodes a timer's sample, and the Python frames that came with it.
pub fn timer_sample(payload: &[u8]) -> Option<(RawSample<'_>, FrameChain)> {
    let (weight, rest) = payload.split_first_chunk()?;
    let (frame_count, rest) = rest.split_first_chunk()?;
    let (is_whole, rest) = rest.split_first_chunk()?;
    let (frames, rest) = rest.split_at_checked(u32::from_le_bytes(*frame_count) as usize * 16)?;
    let frames = frames.as_chunks().0.as_chunks().0.iter();
    let chain = FrameChain {
        frames: frames
            .map(|words| Activation::decode(words.map(u64::from_le_bytes)))
            .collect(),
        is_whole: u32::from_le_bytes(*is_whole) != 0,
    };
    let (registers, stack) = thread_state(rest)?;
    let period = u64::from_le_bytes(*weight);
    Some((
        RawSample {
            registers,
            stack,
            period,
            cpu: 0,
            is_in_kernel: false,
        },
        chain,
    ))
}
