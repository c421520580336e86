//! Checks the totals of a hand-written run that has more call paths than the call tree holds, so that
//! most of them are folded into `[other]`.

use kymo_analysis::{MAX_PATHS, Summary};
use kymo_store::*;

const NAMES: usize = 4;

struct Walk {
    stream: RegionStream,
    time: u64,
    open: [u32; NAMES],
    /// Calls, total and own time, worked out as the run is written.
    expected: [[u64; 3]; NAMES],
}

impl Walk {
    fn call(&mut self, name: usize, depth: u32) {
        let start = self.time;
        self.stream
            .enter(Nanos(start), NameId::from_index(name), true, 0);
        self.open[name] += 1;
        self.time += 1 + name as u64;
        (0..NAMES)
            .filter(|_| depth > 0)
            .for_each(|callee| self.call(callee, depth - 1));
        self.open[name] -= 1;
        self.stream.exit(Nanos(self.time), Ending::Returned);
        let [calls, total, own] = &mut self.expected[name];
        *calls += 1;
        *total += if self.open[name] == 0 {
            self.time - start
        } else {
            0
        };
        *own += 1 + name as u64;
    }
}

#[test]
fn totals_by_name_stay_exact_when_paths_fold() {
    let folder = tempfile::tempdir().unwrap();
    let destination = Destination::at(folder.path(), false).unwrap();
    let mut part =
        PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX).unwrap();
    part.add_process(&Process::default());
    (0..NAMES).for_each(|name| _ = part.name(Category::Host, &name.to_string()));
    let stream = RegionStream::new(part.add_thread(&Thread::default()), Nanos::ZERO);
    let mut walk = Walk {
        stream,
        time: 0,
        open: [0; NAMES],
        expected: Default::default(),
    };
    (0..NAMES).for_each(|name| walk.call(name, 10));
    // Now they also fold under paths that are there, each time under another one.
    walk.call(0, 11);
    walk.stream.flush(&mut part);

    let summary = Summary::of(
        &Run::open(&[folder.path()]).unwrap(),
        TimeRange::ALL,
        &mut |_| (),
    )
    .unwrap();
    assert!(summary.calls.tree.is_folded() && summary.calls.tree.nodes.len() <= 2 * MAX_PATHS);
    let totals: Vec<_> = summary
        .calls
        .by_name
        .iter()
        .map(|totals| [totals.calls, totals.total_ns, totals.self_ns])
        .collect();
    assert_eq!(totals, walk.expected);
    assert_eq!(
        summary
            .calls
            .tree
            .nodes
            .iter()
            .map(|node| node.own)
            .sum::<u64>(),
        walk.time
    );
}
