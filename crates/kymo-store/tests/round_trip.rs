//! Writes synthetic runs, and reads them back whole, in windows, cut and damaged.

use std::fs;
use std::path::{Path, PathBuf};

use kymo_store::*;

const END: u64 = 40_000;

#[derive(Default)]
struct Collected(Vec<(ThreadId, Region)>);

impl Observer for Collected {}

impl Visitor for Collected {
    type Thread = ThreadId;
    type Frame = Option<u64>;

    fn thread(&mut self, id: ThreadId) -> ThreadId {
        id
    }

    fn enter(
        &mut self,
        _: &mut ThreadId,
        parent: Option<u64>,
        _: NameId,
        Nanos(time): Nanos,
        _: bool,
    ) -> Option<u64> {
        assert!(parent <= Some(time));
        Some(time)
    }

    fn exit(&mut self, thread: &mut ThreadId, _: Option<u64>, start: Option<u64>, region: Region) {
        assert!(start == Some(region.start.0) && region.start.0 <= region.end.0);
        self.0.push((*thread, region));
    }

    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}

/// How many regions have begun and not ended.
struct Balance(i64);

impl Observer for Balance {}

impl Visitor for Balance {
    type Thread = ();
    type Frame = ();

    fn thread(&mut self, _: ThreadId) {}

    fn enter(&mut self, (): &mut (), (): (), _: NameId, _: Nanos, _: bool) {
        self.0 += 1;
    }

    fn exit(&mut self, (): &mut (), (): (), (): (), _: Region) {
        self.0 -= 1;
    }

    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}

fn sorted(mut regions: Vec<(ThreadId, Region)>) -> Vec<(ThreadId, Region)> {
    regions.sort_by_key(|(thread, it)| {
        (
            *thread,
            it.start.0,
            it.end.0,
            it.name,
            it.is_call,
            it.ending as u8,
        )
    });
    regions
}

fn read(path: &Path, window: TimeRange) -> Result<(bool, Vec<(ThreadId, Region)>)> {
    let (run, mut collected) = (Run::open(&[path])?, Collected::default());
    run.replay(window, &mut collected, &mut |_| ())?;
    Ok((run.is_complete(), sorted(collected.0)))
}

/// Two threads walk up and down at random. Without `ends`, their last regions stay open.
fn write(path: &Path, ends: bool) -> Vec<(ThreadId, Region)> {
    let destination = Destination::at(path, false).unwrap();
    let mut part =
        PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX).unwrap();
    part.add_process(&Process::default());
    let mut threads = [(); 2].map(|()| {
        (
            RegionStream::new(part.add_thread(&Thread::default()), Nanos::ZERO),
            Vec::new(),
        )
    });
    let (mut written, mut random, mut time) = (Vec::new(), 1u64, 0);
    while time < END - 300 {
        random = random
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        let [id, step, choice, flush, name] =
            [2, 300, 5, 20, 9].map(|it| (random >> 20) / it / it % it);
        // The second thread falls silent halfway.
        let id = if time > END / 2 { 0 } else { id as u32 };
        let (stream, open) = &mut threads[id as usize];
        time += step;
        if let Some(region) = open.pop_if(|_| choice < 2) {
            let ending = [Ending::Returned, Ending::Unwound][choice as usize];
            stream.exit(Nanos(time), ending);
            written.push((
                ThreadId(id),
                Region {
                    end: Nanos(time),
                    ending,
                    ..region
                },
            ));
        } else {
            let (name, is_call) = (part.name(Category::Host, &format!("f{name}")), choice != 4);
            stream.enter(Nanos(time), name, is_call, 0);
            open.push(Region {
                name,
                start: Nanos(time),
                end: Nanos(END),
                is_call,
                ending: Ending::Unfinished,
            });
        }
        // So a name can come from a later chunk of the catalog than the region before it.
        part.flush();
        if flush == 0 {
            stream.flush(&mut part);
        }
    }
    for (id, (mut stream, open)) in ThreadId::enumerate(threads) {
        assert!(!open.is_empty());
        while ends && stream.exit(Nanos(END), Ending::Unfinished).is_some() {}
        stream.flush(&mut part);
        written.extend(open.into_iter().map(|region| (id, region)));
    }
    part.progress(Nanos(END));
    part.close(Anchor::default()).unwrap();
    sorted(written)
}

fn files(run: &Path) -> Vec<PathBuf> {
    let part = fs::read_dir(run).unwrap().next().unwrap().unwrap().path();
    fs::read_dir(part)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

#[test]
fn any_window_is_the_whole_run_clipped() {
    for ends in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let written = write(folder.path(), ends);
        assert_eq!(
            read(folder.path(), TimeRange::ALL).unwrap(),
            (true, written.clone())
        );
        let edges = written
            .iter()
            .map(|(_, it)| it.start.0)
            .chain((0..END).step_by(997));
        for (from, to) in edges.flat_map(|from| [1, 500, END].map(|length| (from, from + length))) {
            let inside = written
                .iter()
                .filter(|(_, it)| it.start.0 < to && it.end.0 >= from);
            let clipped = inside.map(|&(thread, it)| {
                let ending = if it.end.0 >= to {
                    Ending::Suspended
                } else {
                    it.ending
                };
                let is_call = it.is_call && it.start.0 >= from;
                (
                    thread,
                    Region {
                        start: Nanos(it.start.0.max(from)),
                        end: Nanos(it.end.0.min(to)),
                        is_call,
                        ending,
                        ..it
                    },
                )
            });
            assert_eq!(
                read(
                    folder.path(),
                    TimeRange {
                        from: Nanos(from),
                        to: Nanos(to)
                    }
                )
                .unwrap()
                .1,
                sorted(clipped.collect()),
                "{from}..{to}"
            );
        }
    }
}

#[test]
fn a_run_cut_at_any_byte_gives_only_what_was_written() {
    let folder = tempfile::tempdir().unwrap();
    let written = write(folder.path(), true);
    for file in files(folder.path()) {
        let (whole, mut most) = (fs::read(&file).unwrap(), 0);
        for length in 0..whole.len() {
            fs::write(&file, &whole[..length]).unwrap();
            let (is_complete, regions) = read(folder.path(), TimeRange::ALL).unwrap();
            assert!(
                !is_complete && regions.len() >= most,
                "{file:?} at {length}"
            );
            assert!(
                regions
                    .iter()
                    .all(|it| it.1.ending == Ending::Unfinished || written.contains(it))
            );
            most = regions.len();
            let (run, mut open) = (Run::open(&[folder.path()]).unwrap(), Balance(0));
            run.replay(TimeRange::ALL, &mut open, &mut |_| ()).unwrap();
            assert_eq!(open.0, 0, "{file:?} at {length}");
        }
        assert_eq!(most, written.len());
        fs::write(&file, whole).unwrap();
    }
}

#[test]
fn a_change_to_any_byte_is_noticed_and_the_rest_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let written = write(folder.path(), true);
    for file in files(folder.path()) {
        let whole = fs::read(&file).unwrap();
        for offset in 0..whole.len() {
            let mut bytes = whole.clone();
            bytes[offset] ^= 0x10;
            fs::write(&file, bytes).unwrap();
            let (run, mut found) = (Run::open(&[folder.path()]).unwrap(), Collected::default());
            run.replay(TimeRange::ALL, &mut found, &mut |_| ()).unwrap();
            assert_eq!(run.damage_gaps().len(), 1, "{file:?} at {offset}");
            // Nothing is made up: a region is one that was written, or the start of one.
            for (thread, region) in &found.0 {
                let is_it = |(owner, real): &(ThreadId, Region)| {
                    let is_cut = region.ending == Ending::Unfinished && region.end.0 <= real.end.0;
                    (owner, real.start.0) == (thread, region.start.0)
                        && (is_cut || real.end.0 == region.end.0)
                };
                assert!(
                    written.iter().any(is_it),
                    "{file:?} at {offset}: {region:?}"
                );
            }
            assert!(found.0.len() > written.len() / 2, "{file:?} at {offset}");
            for window in [
                TimeRange::ALL,
                TimeRange {
                    from: Nanos(END / 4),
                    to: Nanos(END / 2),
                },
            ] {
                let mut open = Balance(0);
                run.replay(window, &mut open, &mut |_| ()).unwrap();
                assert_eq!(open.0, 0, "{file:?} at {offset}");
            }
        }
        fs::write(&file, whole).unwrap();
    }
}
