//! Decodes AMD's *PC samples*, each of which says at which instruction one wave of threads was.
//!
//! A *host trap* sample is taken by interrupting the wave. A *stochastic* one is taken by the hardware,
//! and also says whether the wave issued its instruction, and why not.

use kymo_abi::gpu::rocm_items::ItemKind;
use kymo_store::{Category, Issue, NameId, PartWriter, PcSample, Wave};

use super::code::{LoadedCode, Location};
use super::machine::Machine;
use super::records::{HostTrapSample, StochasticSample};
use crate::context::Context;
use crate::events::ProcessEvents;
use crate::payload::{self, Malformed};

/// The kinds of instruction, by their numbers.
#[rustfmt::skip]
const INSTRUCTION_KINDS: &[&str] = &[
    "NONE", "VALU", "MATRIX", "SCALAR", "TEX", "LDS", "LDS_DIRECT", "FLAT", "EXPORT", "MESSAGE",
    "BARRIER", "BRANCH_NOT_TAKEN", "BRANCH_TAKEN", "JUMP", "OTHER", "NO_INST", "DUAL_VALU",
];
/// The reasons for a stall, by their numbers.
#[rustfmt::skip]
const STALL_REASONS: &[&str] = &[
    "NONE", "NO_INSTRUCTION_AVAILABLE", "ALU_DEPENDENCY", "WAITCNT", "INTERNAL_INSTRUCTION",
    "BARRIER_WAIT", "ARBITER_NOT_WIN", "ARBITER_WIN_EX_STALL", "OTHER_WAIT", "SLEEP_WAIT",
];
/// The bits of [`StochasticSample::snapshot`] that have the reason for a stall.
const STALL_BITS: u32 = 15;

/// Stores a sample of either kind, if it was taken while the recording was on.
pub fn add(
    kind: ItemKind,
    record: &[u8],
    code: &mut LoadedCode,
    machine: &mut Machine,
    events: &mut ProcessEvents,
    context: &mut impl Context,
) -> Result<(), Malformed> {
    let mut stochastic = None;
    let (wave, dispatch, block, index_in_block) = if kind == ItemKind::StochasticSample {
        let (sample, _) = *stochastic.insert(payload::split::<StochasticSample>(record)?);
        (
            sample.wave,
            sample.dispatch,
            sample.block,
            sample.index_in_block,
        )
    } else {
        let sample: HostTrapSample = payload::read(record)?;
        (
            sample.wave,
            sample.dispatch,
            sample.block,
            sample.index_in_block,
        )
    };
    let time = machine.time(dispatch.time);
    if !context.part().gate().admits(time) {
        return Ok(());
    }
    code.store_once(wave.code_object, events.process, machine, context);
    let part = context.part();
    let sample = PcSample {
        time,
        count: 1,
        issue: stochastic.map(|(sample, rest)| issue(sample, rest, part)),
        instruction: code.instruction(
            Location {
                code_object: wave.code_object,
                offset: wave.offset,
            },
            part,
        ),
        dispatch: dispatch.dispatch,
        correlation: dispatch.correlation,
        wave: Wave {
            lanes: wave.lanes,
            place: wave.hardware_id,
            block,
            index_in_block: index_in_block.into(),
        },
    };
    events.pc_samples.push(&sample, part);
    Ok(())
}

fn issue(sample: StochasticSample, rest: &[u8], part: &mut PartWriter) -> Issue {
    let has_memory_counters = sample.flags & 1 == 1;
    Issue {
        is_issued: sample.issue & 1 == 1,
        kind: name_of(INSTRUCTION_KINDS, (sample.issue >> 1 & 31).into(), part),
        stall: name_of(STALL_REASONS, sample.snapshot & STALL_BITS, part),
        waves: sample.wave_count,
        pipelines: sample.snapshot & !STALL_BITS,
        memory: payload::read(rest).ok().filter(|_| has_memory_counters),
    }
}

/// A number that a later SDK has added is its own name.
fn name_of(names: &[&str], number: u32, part: &mut PartWriter) -> NameId {
    match names.get(number as usize) {
        Some(name) => part.name(Category::Symbol, name),
        None => part.name(Category::Symbol, &number.to_string()),
    }
}
