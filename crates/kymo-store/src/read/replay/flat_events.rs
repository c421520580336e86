//! The part of a replay that shows a visitor the events which do not nest: samples, thread states,
//! counters, GPU work and collectives. Each is cut to the replay's window of time.

use super::Replay;
use crate::format::malformed::Malformed;
use crate::streams::{collectives, gpu_stream, observations, pc_samples};
use crate::{Arguments, Observation, Owner, ProcessId, StateSpan, ThreadId, Visitor};

impl<V: Visitor> Replay<'_, V> {
    pub(super) fn observations(&mut self, mut bytes: &[u8]) -> Result<(), Malformed> {
        let window = self.window;
        let mut last = observations::Last::default();
        while !bytes.is_empty() {
            let observation =
                observations::decode(&mut bytes, &mut last, self.ids).ok_or(Malformed::Event)?;
            match observation {
                _ if is_left_out(&observation) => {}
                Observation::Sample(sample) if window.contains(sample.time) => {
                    self.visitor.sample(&sample);
                }
                Observation::Reading(reading) if window.contains(reading.time) => {
                    self.visitor.reading(&reading);
                }
                Observation::Span(span) if span.end > window.from && span.start < window.to => {
                    self.add_piece(StateSpan {
                        start: span.start.max(window.from),
                        end: span.end.min(window.to),
                        ..span
                    });
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Joins a piece of a thread's state to the one before, and shows the state once it has ended.
    fn add_piece(&mut self, mut span: StateSpan) {
        match self.unended_spans.remove(&span.thread) {
            Some(earlier) if earlier.end == span.start && earlier.state == span.state => {
                span.start = earlier.start;
            }
            Some(earlier) => self.visitor.span(&earlier),
            None => {}
        }
        if span.goes_on {
            self.unended_spans.insert(span.thread, span);
        } else {
            self.visitor.span(&span);
        }
    }

    pub(super) fn pc_samples(
        &mut self,
        process: ProcessId,
        mut bytes: &[u8],
    ) -> Result<(), Malformed> {
        let mut last_time = 0;
        while !bytes.is_empty() {
            let sample =
                pc_samples::decode(&mut bytes, last_time, self.ids).ok_or(Malformed::Event)?;
            last_time = sample.time.0;
            if self.window.contains(sample.time) {
                self.visitor.pc_sample(process, &sample);
            }
        }
        Ok(())
    }

    pub(super) fn collectives(
        &mut self,
        process: ProcessId,
        mut bytes: &[u8],
    ) -> Result<(), Malformed> {
        let mut last = collectives::Last::default();
        while !bytes.is_empty() {
            let event =
                collectives::decode(&mut bytes, &mut last, self.ids).ok_or(Malformed::Event)?;
            if self.window.contains(event.start) {
                self.visitor.collective(process, &event);
            }
        }
        Ok(())
    }

    pub(super) fn gpu(&mut self, process: ProcessId, bytes: &[u8]) -> Result<(), Malformed> {
        let window = self.window;
        let mut events = gpu_stream::Decoder {
            bytes,
            ids: self.ids,
            last_start: 0,
            arguments: None,
        };
        while !events.bytes.is_empty() {
            let event = events.event().ok_or(Malformed::Event)?;
            let is_in_window = event.end >= window.from && event.start < window.to;
            if !is_in_window || !self.visitor.admits(process, &event) {
                continue;
            }
            if let Some(attached) = &events.arguments {
                let parameters = self.ids.signatures.get(attached.signature as usize);
                self.visitor.arguments(Arguments {
                    parameters: parameters.ok_or(Malformed::UndefinedId)?,
                    values: &attached.values,
                    names: &self.ids.names,
                });
            }
            self.visitor.gpu(process, &event.cut_to(window));
        }
        Ok(())
    }
}

/// Whether an observation is of a thread or process that the reader has chosen not to see.
fn is_left_out(observation: &Observation) -> bool {
    match observation {
        Observation::Sample(sample) => sample.thread == ThreadId::MAX,
        Observation::Span(span) => span.thread == ThreadId::MAX,
        Observation::Reading(reading) => matches!(
            reading.owner,
            Owner::Thread(ThreadId::MAX) | Owner::Process(ProcessId::MAX)
        ),
    }
}
