//! The two kinds of PC samples.

use kymo_abi::rocprofiler::Item;
use kymo_store::{Category, Issue, Nanos, PartWriter, PcSample, PcStream, Wave};

use super::{Record, Rocm};
use crate::Context;

/// By their numbers.
const KINDS: &str = "NONE VALU MATRIX SCALAR TEX LDS LDS_DIRECT FLAT EXPORT MESSAGE BARRIER \
    BRANCH_NOT_TAKEN BRANCH_TAKEN JUMP OTHER NO_INST DUAL_VALU";
const STALLS: &str = "NONE NO_INSTRUCTION_AVAILABLE ALU_DEPENDENCY WAITCNT INTERNAL_INSTRUCTION \
    BARRIER_WAIT ARBITER_NOT_WIN ARBITER_WIN_EX_STALL OTHER_WAIT SLEEP_WAIT";
const STALL_BITS: u32 = 15;

impl Rocm {
    pub(super) fn pc_sample(
        &mut self,
        item: Item,
        record: Record,
        samples: &mut PcStream,
        context: &mut impl Context,
    ) -> Option<()> {
        let is_stochastic = item == Item::StochasticSample;
        let [at_wave, at_time, at_block, at_index] = if is_stochastic {
            [16, 64, 48, 9]
        } else {
            [8, 40, 72, 84]
        };
        let [place, code_object, offset, lanes] = record.longs(at_wave)?;
        let [time, dispatch, correlation] = record.longs(at_time)?;
        let wave = Wave {
            lanes,
            place,
            block: record.words(at_block)?,
            index_in_block: record.number(at_index, 1)? as u32,
        };
        let time = self.time(time);
        if context.part().gate().admits(Nanos(time)) {
            self.use_code(code_object, context);
            let part = context.part();
            let issue = if is_stochastic {
                Some(issue(record, part)?)
            } else {
                None
            };
            let instruction = self.code.instruction([code_object, offset], part);
            samples.push(
                &PcSample {
                    time: Nanos(time),
                    count: 1,
                    instruction,
                    dispatch,
                    correlation,
                    wave,
                    issue,
                },
                part,
            );
        }
        Some(())
    }
}

fn issue(record: Record, part: &mut PartWriter) -> Option<Issue> {
    let (issued, snapshot) = (record.number(10, 1)? as u32, record.word(96)?);
    let mut name = |names: &str, number: u32| match names.split(' ').nth(number as usize) {
        Some(name) => part.name(Category::Symbol, name),
        None => part.name(Category::Symbol, &number.to_string()),
    };
    Some(Issue {
        is_issued: issued & 1 == 1,
        kind: name(KINDS, issued >> 1 & 31),
        stall: name(STALLS, snapshot & STALL_BITS),
        waves: record.word(60)?,
        pipelines: snapshot & !STALL_BITS,
        memory: record.word(100).filter(|_| record.0[8] & 1 == 1),
    })
}
