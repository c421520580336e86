//! Copies a real part as if a made-up host, with a wrong clock, had recorded it.

use std::path::Path;

use kymo_store::*;

struct Copier<F> {
    part: PartWriter,
    names: Vec<NameId>,
    streams: Vec<RegionStream>,
    clock: F,
}

/// Only regions and sync_points are copied. The host's time of day is wrong by as much as its clock.
pub fn reclock(part: &Path, run: &Path, rank: u32, clock: impl Fn(u64) -> u64) {
    let source = Run::open_part(part).unwrap();
    let (own, launch) = (&source.parts[0], source.parts[0].launch.clone().unwrap());
    let destination = Destination::joining(
        run,
        kymo_store::LaunchRank {
            launch: launch.id,
            rank,
        },
        false,
    )
    .unwrap();
    let Anchor {
        time: Nanos(time),
        wall,
        ticks: Ticks(ticks),
    } = own.anchor;
    let anchor = Anchor {
        time: Nanos(clock(time)),
        wall: wall - time + clock(time),
        ticks: Ticks(ticks),
    };
    let host = Host {
        name: format!("made-up-{rank}"),
        ..source.hosts[0].clone()
    };
    let mut part = PartWriter::create(&destination, host, anchor, u64::MAX).unwrap();
    part.launch(launch);
    for it in &source.processes {
        part.add_process(&Process {
            rank: Some(rank),
            start: Nanos(clock(it.start.0)),
            end: it.end.map(u64::from).map(&clock).map(Nanos),
            ..it.clone()
        });
    }
    let streams = Vec::from_iter(source.threads.iter().map(|it| {
        let thread = Thread {
            start: Nanos(clock(it.start.0)),
            end: it.end.map(u64::from).map(&clock).map(Nanos),
            ..it.clone()
        };
        RegionStream::new(part.add_thread(&thread), thread.start)
    }));
    for it in &own.sync_points {
        part.add_sync_point(SyncPoint {
            arrived: it.arrived.map(u64::from).map(&clock).map(Nanos),
            left: it.left.map(u64::from).map(&clock).map(Nanos),
            ..*it
        });
    }
    let names = source
        .names
        .iter()
        .map(|it| part.name(it.category, &it.text))
        .collect();
    let mut copier = Copier {
        part,
        names,
        streams,
        clock,
    };
    source
        .replay(TimeRange::ALL, &mut copier, &mut |_| ())
        .unwrap();
    copier
        .streams
        .iter_mut()
        .for_each(|it| it.flush(&mut copier.part));
    copier.part.close(anchor).unwrap();
}

impl<F> Observer for Copier<F> {}

impl<F: Fn(u64) -> u64> Visitor for Copier<F> {
    type Thread = usize;
    type Frame = ();

    fn thread(&mut self, id: ThreadId) -> usize {
        id.index()
    }

    fn enter(
        &mut self,
        thread: &mut usize,
        (): (),
        name: NameId,
        Nanos(time): Nanos,
        is_call: bool,
    ) {
        self.streams[*thread].enter(
            Nanos((self.clock)(time)),
            self.names[name.index()],
            is_call,
            0,
        );
    }

    fn note(&mut self, thread: &mut usize, (): (), note: Note) {
        self.streams[*thread].note(note);
    }

    fn exit(&mut self, thread: &mut usize, (): (), (): (), region: Region) {
        self.streams[*thread].exit(Nanos((self.clock)(region.end.0)), region.ending);
    }

    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}
