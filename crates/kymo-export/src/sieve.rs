//! Exports only some of a run. AMD's tools choose as they record, where Kymo records all that is cheap.

use std::fs::File;
use std::io;
use std::path::Path;

use kymo_store::*;

use crate::dispatch::Job;
use crate::writer::Writer;
use crate::{ExportFilter, Format, perfetto, rocpd, rocprofv3};

/// As [`crate::export`]. The sieve is for `perfetto`, `rocpd`, `csv` and `json`; other formats are whole.
pub fn export_filtered(run: &Run, sieve: &ExportFilter, format: Format, path: &Path) -> Result<()> {
    let job = Job {
        run,
        window: sieve.events,
        progress: &mut |_| (),
    };
    match format {
        Format::Perfetto => {
            let file = File::create(path).map_err(Error::Output)?;
            job.timeline(sieve.around(perfetto::Trace::new(run, file)))
        }
        Format::Rocpd => {
            job.timeline(sieve.around(rocpd::Database::create(run, path).map_err(Error::Output)?))
        }
        Format::Csv => {
            let layout = rocprofv3::Csv::new(path).naming(sieve.agents, run);
            job.timeline(sieve.around(rocprofv3::Export::new(run, layout)))
        }
        Format::Json => {
            let layout = rocprofv3::Json::new(path).map_err(Error::Output)?;
            job.timeline(sieve.around(rocprofv3::Export::new(run, layout)))
        }
        _ => crate::export(run, job.window, format, path, job.progress),
    }
}

pub(crate) struct Sifted<'a, V> {
    sieve: &'a ExportFilter,
    pub inner: V,
}

fn is_hidden(list: &[bool], id: u32) -> bool {
    list.get(id as usize) == Some(&true)
}

impl<V: Observer> Observer for Sifted<'_, V> {
    fn sample(&mut self, it: &Sample) {
        if (self.sieve.samples.from.0..self.sieve.samples.to.0).contains(&it.time.0) {
            self.inner.sample(it);
        }
    }

    fn span(&mut self, it: &Span) {
        let (start, end) = (
            it.start.0.max(self.sieve.samples.from.0),
            it.end.0.min(self.sieve.samples.to.0),
        );
        if self.sieve.has_states && start < end {
            self.inner.span(&Span {
                start: Nanos(start),
                end: Nanos(end),
                ..*it
            });
        }
    }

    fn reading(&mut self, it: &Reading) {
        let ExportFilter {
            hidden_counters,
            hidden_devices,
            readings,
            ..
        } = self.sieve;
        if (readings.from.0..readings.to.0).contains(&it.time.0)
            && !is_hidden(hidden_counters, it.counter.0)
            && !matches!(it.owner, Owner::Device(id) if is_hidden(hidden_devices, id.0))
        {
            self.inner.reading(it);
        }
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.inner.checkpoint()
    }
}

impl<V: Visitor> Visitor for Sifted<'_, V> {
    type Thread = V::Thread;
    /// The innermost that is shown, and whether the region itself is hidden.
    type Frame = (V::Frame, bool);

    fn thread(&mut self, id: ThreadId) -> V::Thread {
        self.inner.thread(id)
    }

    fn enter(
        &mut self,
        thread: &mut V::Thread,
        (parent, _): Self::Frame,
        name: NameId,
        Nanos(time): Nanos,
        is_call: bool,
    ) -> Self::Frame {
        match is_hidden(&self.sieve.hidden_names, name.0) {
            true => (parent, true),
            false => (
                self.inner.enter(thread, parent, name, Nanos(time), is_call),
                false,
            ),
        }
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
        if self.sieve.has_annotations && !is_hidden {
            self.inner.note(thread, frame, note);
        }
    }

    fn admits(&mut self, _: ProcessId, it: &GpuEvent) -> bool {
        !is_hidden(&self.sieve.hidden_names, it.name.0)
            && !matches!(it.work, Work::Projection { .. })
    }

    fn arguments(&mut self, arguments: Arguments) {
        if self.sieve.has_annotations || arguments.counts().next().is_some() {
            self.inner.arguments(arguments);
        }
    }

    fn gpu(&mut self, process: ProcessId, it: &GpuEvent) {
        let range = it
            .origin
            .range
            .filter(|_| matches!(it.work, Work::Dispatch(_)));
        let name = range.and_then(|id| self.sieve.kernel_names.get(id.index()));
        self.inner.gpu(
            process,
            &GpuEvent {
                name: *name.unwrap_or(&it.name),
                ..*it
            },
        );
    }

    fn pc_sample(&mut self, process: ProcessId, it: &PcSample) {
        self.inner.pc_sample(process, it);
    }
}

impl<W: Writer> Writer for Sifted<'_, W> {
    fn finish(self) -> io::Result<()> {
        self.inner.finish()
    }
}

impl ExportFilter {
    pub(crate) fn around<V>(&self, inner: V) -> Sifted<'_, V> {
        Sifted { sieve: self, inner }
    }
}
