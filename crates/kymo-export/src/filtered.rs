//! Applies an [`ExportFilter`] between a run and a format's writer.
//!
//! AMD's tools choose what to record. Kymo records all that is cheap, so its drop-in commands for
//! those tools make the same choices at the export.

use std::fs::File;
use std::io;
use std::path::Path;

use kymo_store::{
    Arguments, Error, GpuEvent, NameId, Nanos, Note, Observer, Owner, PcSample, ProcessId, Reading,
    Region, Result, Run, Sample, StateSpan, ThreadId, TimeRange, Visitor, Work,
};

use crate::dispatch::Replay;
use crate::writer::Writer;
use crate::{ExportFilter, Format, perfetto, rocpd, rocprofv3};

/// Writes what `filter` lets through of `run` to the empty file or folder at `path`. Only Perfetto,
/// rocpd, CSV and JSON can be filtered; other formats get just its time range.
pub fn export_filtered(
    run: &Run,
    filter: &ExportFilter,
    format: Format,
    path: &Path,
) -> Result<()> {
    let replay = Replay {
        run,
        range: filter.events,
        progress: &mut |_| (),
    };
    match format {
        Format::Perfetto => {
            let file = File::create(path).map_err(Error::Output)?;
            replay.timeline(filter.around(perfetto::Trace::new(run, file)))
        }
        Format::Rocpd => replay
            .timeline(filter.around(rocpd::Database::create(run, path).map_err(Error::Output)?)),
        Format::Csv => {
            let layout = rocprofv3::Csv::new(path).naming(filter.agents, run);
            replay.timeline(filter.around(rocprofv3::Export::new(run, layout)))
        }
        Format::Json => {
            let layout = rocprofv3::Json::new(path).map_err(Error::Output)?;
            replay.timeline(filter.around(rocprofv3::Export::new(run, layout)))
        }
        _ => crate::export(run, replay.range, format, path, replay.progress),
    }
}

/// A writer, `inner`, that sees only what a filter lets through.
pub(crate) struct Filtered<'a, V> {
    filter: &'a ExportFilter,
    pub inner: V,
}

fn is_hidden(list: &[bool], id: u32) -> bool {
    list.get(id as usize) == Some(&true)
}

impl<V: Observer> Observer for Filtered<'_, V> {
    fn sample(&mut self, sample: &Sample) {
        let TimeRange { from, to } = self.filter.samples;
        if (from..to).contains(&sample.time) {
            self.inner.sample(sample);
        }
    }

    fn span(&mut self, span: &StateSpan) {
        let start = span.start.max(self.filter.samples.from);
        let end = span.end.min(self.filter.samples.to);
        if self.filter.has_states && start < end {
            self.inner.span(&StateSpan {
                start,
                end,
                ..*span
            });
        }
    }

    fn reading(&mut self, reading: &Reading) {
        let ExportFilter {
            hidden_counters,
            hidden_devices,
            readings,
            ..
        } = self.filter;
        if (readings.from.0..readings.to.0).contains(&reading.time.0)
            && !is_hidden(hidden_counters, reading.counter.0)
            && !matches!(reading.owner, Owner::Device(id) if is_hidden(hidden_devices, id.0))
        {
            self.inner.reading(reading);
        }
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.inner.checkpoint()
    }
}

impl<V: Visitor> Visitor for Filtered<'_, V> {
    type Thread = V::Thread;
    /// The inner writer's frame for the innermost region that is shown, and whether this region
    /// itself is hidden.
    type Frame = (V::Frame, bool);

    fn thread(&mut self, id: ThreadId) -> V::Thread {
        self.inner.thread(id)
    }

    fn enter(
        &mut self,
        thread: &mut V::Thread,
        (parent, _): Self::Frame,
        name: NameId,
        time: Nanos,
        is_call: bool,
    ) -> Self::Frame {
        if is_hidden(&self.filter.hidden_names, name.0) {
            return (parent, true);
        }
        (self.inner.enter(thread, parent, name, time, is_call), false)
    }

    fn exit(
        &mut self,
        thread: &mut V::Thread,
        (parent, _): Self::Frame,
        (frame, is_hidden): Self::Frame,
        region: Region,
    ) {
        if !is_hidden {
            self.inner.exit(thread, parent, frame, region);
        }
    }

    fn note(&mut self, thread: &mut V::Thread, (frame, is_hidden): Self::Frame, note: Note) {
        if self.filter.has_annotations && !is_hidden {
            self.inner.note(thread, frame, note);
        }
    }

    fn admits(&mut self, _: ProcessId, event: &GpuEvent) -> bool {
        !is_hidden(&self.filter.hidden_names, event.name.0)
            && !matches!(event.work, Work::Projection { .. })
    }

    fn arguments(&mut self, arguments: Arguments) {
        if self.filter.has_annotations || arguments.counts().next().is_some() {
            self.inner.arguments(arguments);
        }
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let range = event
            .origin
            .range
            .filter(|_| matches!(event.work, Work::Dispatch(_)));
        let name = range.and_then(|id| self.filter.kernel_names.get(id.index()));
        self.inner.gpu(
            process,
            &GpuEvent {
                name: *name.unwrap_or(&event.name),
                ..*event
            },
        );
    }

    fn pc_sample(&mut self, process: ProcessId, sample: &PcSample) {
        self.inner.pc_sample(process, sample);
    }
}

impl<W: Writer> Writer for Filtered<'_, W> {
    fn finish(self) -> io::Result<()> {
        self.inner.finish()
    }
}

impl ExportFilter {
    /// Puts this filter in front of a writer.
    pub(crate) fn around<V>(&self, inner: V) -> Filtered<'_, V> {
        Filtered {
            filter: self,
            inner,
        }
    }
}
