//! Writes synthetic samples, spans and readings, and reads them back.

use std::path::Path;

use kymo_store::*;

#[derive(Default)]
struct Collected(Vec<Observation>);

impl Observer for Collected {
    fn sample(&mut self, it: &Sample) {
        self.0.push(Observation::Sample(*it));
    }

    fn span(&mut self, it: &StateSpan) {
        self.0.push(Observation::Span(*it));
    }

    fn reading(&mut self, it: &Reading) {
        self.0.push(Observation::Reading(*it));
    }
}

const STACK: Stack = Stack {
    callers: Some(PathId(0)),
    leaf: LocationId(1),
};
const WAIT: StateSpan = StateSpan {
    thread: ThreadId(0),
    start: Nanos(100),
    end: Nanos(900),
    state: ThreadState::Blocked,
    stack: Some(STACK),
    is_estimated: false,
    goes_on: false,
};

fn write(path: &Path, function: &str, observations: &[Observation]) {
    let destination = Destination::at(path, false).unwrap();
    let mut part =
        PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX).unwrap();
    part.add_process(&Process::default());
    part.add_thread(&Thread::default());
    part.counter(&Counter {
        name: "load".into(),
        unit: "".into(),
        category: "".into(),
        is_total: false,
    });
    part.add_location("/lib/libx.so", 0x40);
    part.add_location("app", 0x80);
    part.add_path(Stack {
        callers: None,
        leaf: LocationId(0),
    });
    let frames =
        [(FrameKind::Inlined, "inner"), (FrameKind::Native, function)].map(|(kind, name)| Frame {
            kind,
            function: part.name(Category::Symbol, name),
            file: None,
            line: 7,
        });
    part.describe_location(LocationId(1), frames.into());
    let mut stream = ObservationStream::default();
    for (index, observation) in observations.iter().enumerate() {
        stream.push(*observation, &mut part);
        if index % 3 == 2 {
            stream.flush(&mut part);
        }
    }
    stream.flush(&mut part);
    part.close(Anchor::default()).unwrap();
}

fn read(run: &Run, window: TimeRange) -> Vec<Observation> {
    let mut collected = Collected::default();
    run.observe(window, &mut collected, &mut |_| ()).unwrap();
    collected.0
}

#[test]
fn every_field_comes_back() {
    let sample = |(time, weight)| {
        Observation::Sample(Sample {
            thread: ThreadId(0),
            time: Nanos(time),
            stack: STACK,
            weight,
            is_truncated: weight == 1,
        })
    };
    let reading = |(owner, value)| {
        Observation::Reading(Reading {
            counter: CounterId(0),
            owner,
            time: Nanos(50),
            value,
        })
    };
    let mut written = [(500, 1 << 40), (400, 1), (1 << 60, u64::MAX), (7, 0)]
        .map(sample)
        .to_vec();
    written.extend(
        [
            (Owner::Host(0), 0.25),
            (Owner::Process(ProcessId(0)), -3.0),
            (Owner::Thread(ThreadId(0)), 1e30),
        ]
        .map(reading),
    );
    let running = StateSpan {
        state: ThreadState::Running,
        stack: None,
        ..WAIT
    };
    written.extend(
        [
            running,
            StateSpan {
                is_estimated: true,
                ..WAIT
            },
        ]
        .map(Observation::Span),
    );
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "outer", &written);
    assert_eq!(
        read(&Run::open(&[folder.path()]).unwrap(), TimeRange::ALL),
        written
    );
}

#[test]
fn pieces_are_joined_and_clipped_and_a_last_piece_is_kept() {
    let piece = |start, goes_on| StateSpan {
        start: Nanos(start),
        end: Nanos(start + 200),
        goes_on,
        ..WAIT
    };
    let pieces = [
        piece(100, true),
        piece(300, true),
        piece(500, true),
        piece(700, false),
        piece(900, true),
    ];
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "outer", &pieces.map(Observation::Span));
    let run = Run::open(&[folder.path()]).unwrap();
    assert_eq!(
        read(&run, TimeRange::ALL),
        [WAIT, piece(900, true)].map(Observation::Span)
    );
    assert_eq!(
        read(
            &run,
            TimeRange {
                from: Nanos(350),
                to: Nanos(800)
            }
        ),
        [Observation::Span(StateSpan {
            start: Nanos(350),
            end: Nanos(800),
            ..WAIT
        })]
    );
}

#[test]
fn each_part_keeps_its_own_stacks_and_code_without_a_name_gets_its_address() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a", "b"].map(|name| folder.path().join(name));
    write(&paths[0], "first", &[Observation::Span(WAIT)]);
    write(&paths[1], "second", &[Observation::Span(WAIT)]);
    let run = Run::open(&paths).unwrap();
    let names = |it: Observation| match it {
        Observation::Span(StateSpan {
            stack: Some(stack), ..
        }) => run
            .stacks
            .frames_of(stack)
            .map(|it| run.text(it.function))
            .collect::<Vec<_>>(),
        other => panic!("{other:?}"),
    };
    let stacks: Vec<_> = read(&run, TimeRange::ALL).into_iter().map(names).collect();
    assert_eq!(
        stacks,
        [
            ["inner", "first", "libx.so+0x40"],
            ["inner", "second", "libx.so+0x40"]
        ]
    );
}
