//! Takes the agent's messages about GPUs and markers, for one process.

use std::sync::Arc;

use kymo_abi::gpu::Marker;
use kymo_abi::nccl::Payload;
use kymo_abi::record::Message;
use kymo_store::{PartWriter, ProcessId, Stack};

use crate::cupti::Cupti;
use crate::events::Events;
use crate::launches::Unwound;
use crate::nccl::Nccl;
use crate::rocm::Rocm;
use crate::{Context, Formulas, SampledCode};

/// The state of one process's GPU recording.
pub struct Decoder {
    events: Events,
    cupti: Cupti,
    nccl: Nccl,
    rocm: Rocm,
    unreadable: u64,
}

impl Decoder {
    /// A decoder whose events belong to `process`.
    pub fn new(process: ProcessId) -> Self {
        Self {
            events: Events::new(process),
            cupti: Cupti::default(),
            nccl: Nccl::default(),
            rocm: Rocm::new(process),
            unreadable: 0,
        }
    }

    /// Has it show these in place of what the hardware counts.
    pub fn derive(&mut self, formulas: Arc<Formulas>) {
        self.events.counts.formulas = formulas;
    }

    /// Has it name kernels by their symbols, as the runtime gives them.
    pub fn keep_symbols(&mut self) {
        (self.cupti.keeps_symbols, self.rocm.code.keeps_symbols) = (true, true);
    }

    /// Takes the next one.
    pub fn message(&mut self, message: Message, payload: &[u8], context: &mut impl Context) {
        let events = &mut self.events;
        let decoded = match message {
            Message::Marker => Marker::decode(payload).map(|(marker, texts)| {
                self.nccl
                    .add_marker(marker, texts, &mut events.collectives, context);
                events
                    .markers
                    .take(marker, texts, &mut events.stream, context)
            }),
            Message::NcclPayload => {
                Payload::decode(payload).map(|payload| self.nccl.add_payload(payload))
            }
            Message::SameStack => payload.as_chunks().0.first_chunk().map(|both| {
                let [key, id] = both.map(u64::from_le_bytes);
                events
                    .launches
                    .set_stack(self.cupti.stack_key(key), Unwound::Shared(id))
            }),
            Message::Rocm => self.rocm.decode(payload, events, context),
            _ => self.cupti.decode(message, payload, events, context),
        };
        events.advance(context.part());
        self.unreadable += u64::from(decoded.is_none());
    }

    /// Hears that CUPTI will not report unified memory.
    pub fn refuse_unified_memory(&mut self, status: u64) {
        self.cupti.unified_memory_refusal = Some(status);
    }

    /// The key for [`Self::await_stack`] of a `Message::LaunchStack` that starts with `word`.
    pub fn stack_key(&mut self, word: u64) -> u64 {
        self.cupti.stack_key(word)
    }

    /// Holds back the work of the launch with this `key`, for [`Self::stack`].
    pub fn await_stack(&mut self, key: u64) {
        self.events.launches.set_stack(key, Unwound::Awaited);
    }

    /// Takes what that message was unwound to.
    pub fn stack(&mut self, key: u64, stack: Option<Stack>) {
        self.events.launches.set_stack(key, Unwound::Known(stack));
    }

    /// Writes what is ready. Call it every 100 ms.
    pub fn flush(&mut self, part: &mut PartWriter) {
        self.events.flush(part);
        self.rocm.flush(part);
    }

    /// Writes the rest, and the gaps. The process ended at `time`. Returns what is left to disassemble.
    pub fn finish(self, time: u64, part: &mut PartWriter) -> Vec<SampledCode> {
        let mut sampled = self.rocm.finish(part);
        self.nccl.finish(part);
        self.events.finish(time, part);
        sampled.extend(self.cupti.finish(time, part));
        if self.unreadable > 0 {
            part.gap(format!(
                "{} batches of GPU records could not be decoded. Please report this with the version of CUDA or ROCm",
                self.unreadable
            ));
        }
        sampled
    }
}
