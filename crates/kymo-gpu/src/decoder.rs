//! The entry point of the crate: takes the agent's messages about GPUs and markers for one process,
//! and hands each to the module that understands it.

use std::sync::Arc;

use kymo_abi::gpu::launch_stack::SameStack;
use kymo_abi::gpu::nccl::NcclPayload;
use kymo_abi::gpu::rocm_items::RocmItems;
use kymo_abi::gpu::{Marker, MarkerMessage};
use kymo_abi::message::{AgentMessage, MessageId};
use kymo_store::{Gap, Nanos, PartWriter, ProcessId, Stack};

use crate::collectives::nccl::NcclDecoder;
use crate::context::Context;
use crate::cupti::decoder::CuptiDecoder;
use crate::derived::formulas::Formulas;
use crate::events::ProcessEvents;
use crate::launches::stacks::StackState;
use crate::payload::{self, Malformed};
use crate::rocm::decoder::RocmDecoder;
use crate::sampled_code::SampledCode;

/// Turns one process's GPU messages into events of the run.
pub struct Decoder {
    events: ProcessEvents,
    cupti: CuptiDecoder,
    nccl: NcclDecoder,
    rocm: RocmDecoder,
    malformed_messages: u64,
}

impl Decoder {
    /// A decoder whose events belong to `process`.
    pub fn new(process: ProcessId) -> Self {
        Self {
            events: ProcessEvents::new(process),
            cupti: CuptiDecoder::default(),
            nccl: NcclDecoder::default(),
            rocm: RocmDecoder::default(),
            malformed_messages: 0,
        }
    }

    /// Stores the counters that `formulas` derive, in place of those that the hardware counts.
    pub fn derive(&mut self, formulas: Arc<Formulas>) {
        self.events.counts.formulas = formulas;
    }

    /// Names kernels by their mangled symbols, as the runtime gives them.
    pub fn keep_symbols(&mut self) {
        self.events.keeps_symbols = true;
    }

    /// Decodes the process's next message.
    pub fn message(&mut self, id: MessageId, payload: &[u8], context: &mut impl Context) {
        if self.decode(id, payload, context).is_err() {
            self.malformed_messages += 1;
        }
        self.events.match_counted_work(context.part());
    }

    fn decode(
        &mut self,
        id: MessageId,
        payload: &[u8],
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        let events = &mut self.events;
        match id {
            MarkerMessage::ID => {
                let (marker, texts) = Marker::decode(payload).ok_or(Malformed)?;
                self.nccl
                    .add_marker(marker, texts, &mut events.collectives, context);
                events
                    .ranges
                    .add_marker(marker, texts, &mut events.stream, context);
            }
            NcclPayload::ID => self.nccl.add_payload(payload::read(payload)?),
            SameStack::ID => {
                let SameStack { key, shared_id } = payload::read(payload)?;
                let key = self.cupti.stack_key(key);
                events
                    .launches
                    .stacks
                    .set(key, StackState::SameAs(shared_id));
            }
            RocmItems::ID => self.rocm.decode(payload, events, context)?,
            _ => self.cupti.decode(id, payload, events, context)?,
        }
        Ok(())
    }

    /// Notes that CUPTI has refused, with this `status`, to report unified memory. That is a gap only
    /// if the program turns out to use such memory.
    pub fn refuse_unified_memory(&mut self, status: u64) {
        self.cupti.unified_memory_refusal = Some(status);
    }

    /// Turns the key in a `LaunchStack` message into the one for [`Self::await_stack`].
    pub fn stack_key(&mut self, agents_key: u64) -> u64 {
        self.cupti.stack_key(agents_key)
    }

    /// Holds back the work of the launch with this `key`, while its stack is being unwound.
    pub fn await_stack(&mut self, key: u64) {
        self.events.launches.stacks.set(key, StackState::Awaited);
    }

    /// Gives the launch with this `key` its unwound stack, or none if unwinding has failed.
    pub fn stack(&mut self, key: u64, stack: Option<Stack>) {
        self.events
            .launches
            .stacks
            .set(key, StackState::Unwound(stack));
    }

    /// Writes what is ready. Waits are counted in calls of this, so call it every 100 ms.
    pub fn flush(&mut self, part: &mut PartWriter) {
        self.events.flush(part);
        self.rocm.flush(self.events.process, part);
    }

    /// Writes the rest and the gaps, for a process that has ended at `time`. Returns the code that
    /// is left to disassemble.
    pub fn finish(self, time: Nanos, part: &mut PartWriter) -> Vec<SampledCode> {
        let mut sampled = self.rocm.finish(self.events.process, part);
        self.nccl.finish(part);
        self.events.finish(time, part);
        sampled.extend(self.cupti.finish(time, part));
        let count = self.malformed_messages;
        if count > 0 {
            let text = format!(
                "{count} batches of GPU records could not be decoded. Please report this with the \
                 version of CUDA or ROCm"
            );
            part.add_gap(Gap::counted("gpu_records_unreadable", count, text));
        }
        sampled
    }
}

#[cfg(test)]
mod tests {
    use kymo_abi::gpu::SOURCE;

    use super::*;
    use crate::testing::TestRecorder;

    #[test]
    fn messages_that_are_cut_short_or_unknown_make_one_gap() {
        let mut recorder = TestRecorder::new();
        let mut decoder = Decoder::new(recorder.process);
        for id in [
            MarkerMessage::ID,
            SameStack::ID,
            RocmItems::ID,
            SOURCE.message(200),
        ] {
            decoder.message(id, &[1, 2, 3], &mut recorder);
        }
        decoder.finish(Nanos(0), &mut recorder.part);
        assert_eq!(recorder.finish().gaps(), ["gpu_records_unreadable 4"]);
    }
}
