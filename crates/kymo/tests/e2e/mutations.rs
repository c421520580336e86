//! Seeded changes to real inputs never break a parser's promises, which are in `kymo-fuzz`.
//!
//! `KYMO_ROUNDS` sets their number. `KYMO_CORPUS` names a folder that gets the inputs, for `scripts/fuzz`.

use std::collections::BTreeSet;
use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use kymo_abi::lifecycle::{ThreadEnd, ThreadStart};
use kymo_abi::message::{AgentMessage, MessageId};
use kymo_abi::mpi::MpiStarted;
use kymo_abi::record::RecordKind;
use kymo_abi::runtime::{CallInfo, NameDefinition};
use kymo_abi::runtime::{FIRST_SLOT, Library};
use kymo_abi::tracing::{FiberStack, SignalStack};
use kymo_fuzz::{pack_run, ring_item};

use crate::support::{Capture, Folder, KYMO, captured, repository};

/// SplitMix64
struct Chance(u64);

impl Chance {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mix = |it: u64, shift: u32, factor| (it ^ it >> shift).wrapping_mul(factor);
        let mixed = mix(
            mix(self.0, 30, 0xbf58_476d_1ce4_e5b9),
            27,
            0x94d0_49bb_1331_11eb,
        );
        mix(mixed, 31, 1) as usize % bound
    }

    fn change(&mut self, bytes: &mut Vec<u8>) {
        let [to, from] = [(); 2].map(|()| self.below(bytes.len()));
        let length = (1 + self.below(16)).min(bytes.len() - to.max(from));
        match self.below(8) {
            0 => bytes[to..to + length].fill([0, 0xff, b'9'][self.below(3)]),
            1 => bytes.copy_within(from..from + length, to),
            2 => _ = bytes.splice(to..to, bytes[from..from + length].to_vec()),
            3 if length < bytes.len() => _ = bytes.drain(to..to + length),
            4 | 5 => bytes[to] = self.below(256) as u8,
            _ => bytes[to] ^= 1 << self.below(8),
        }
    }
}

/// Inputs that have once broken a promise are tried too.
fn survives(name: &str, target: fn(&[u8]) -> bool, seeds: &[Vec<u8>], rounds: usize) {
    assert_eq!(
        seeds.iter().position(|it| !target(it)),
        None,
        "a seed is refused"
    );
    if let Some(corpus) = std::env::var_os("KYMO_CORPUS").map(|it| Path::new(&it).join(name)) {
        fs::create_dir_all(&corpus).unwrap();
        let write = |(index, seed)| fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
        seeds.iter().enumerate().for_each(write);
    }
    let known = fs::read_dir(repository(&format!("crates/kymo-fuzz/faults/{name}")));
    known
        .into_iter()
        .flatten()
        .for_each(|it| _ = target(&fs::read(it.unwrap().path()).unwrap()));
    let rounds = std::env::var("KYMO_ROUNDS").map_or(rounds, |it| it.parse().unwrap());
    let breaks = |round: &usize| {
        let (mut chance, mut input) = (Chance(*round as u64), seeds[round % seeds.len()].clone());
        (0..=chance.below(4)).for_each(|_| chance.change(&mut input));
        catch_unwind(|| target(&input)).is_err()
    };
    assert_eq!(
        Vec::from_iter((0..rounds).filter(breaks)),
        [0; 0],
        "these rounds have panicked"
    );
}

/// In order.
fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    BTreeSet::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path())).into_iter()
}

fn packed(run: &Path) -> Vec<Vec<u8>> {
    files_in(run).map(|part| pack_run(&part)).collect()
}

#[test]
fn runs() {
    let folder = Folder::new();
    let mut seeds = packed(Path::new(&repository("crates/kymo/tests/runs/version-1")));
    for name in ["copies", "managed", "counted"] {
        Capture::timed(name, &[]).replay(&folder);
        seeds.extend(packed(&folder.path("run.kymo")));
    }
    survives("run", kymo_fuzz::run, &seeds, 1500);
}

#[test]
fn rings() {
    let message = |message: MessageId, payload: &[u8]| {
        ring_item(
            RecordKind::Message,
            message.to_wire(),
            payload.len() as u32,
            payload,
        )
    };
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
    let call = |id, pointer| {
        [RecordKind::Enter, RecordKind::Exit]
            .map(|it| ring_item(it, id, pointer, &[]))
            .concat()
    };
    let start = message(ThreadStart::ID, b"\x07\0\0\0worker\0\0\0\0\0\0\0\0\0\0");
    let name = [
        words(&[Library::MPI.number() << 32, 0]),
        b"MPI_Send".to_vec(),
    ]
    .concat();
    let synthetic = [
        start.clone(),
        message(NameDefinition::ID, &name),
        message(MpiStarted::ID, &words(&[1, 0, 2, 0])),
        message(FiberStack::ID, &words(&[0x10000, 0x1000])),
        message(SignalStack::ID, &words(&[0x20000, 0x1000])),
        ring_item(RecordKind::Enter, 1, 0x90000, &[]),
        call(FIRST_SLOT, 0x80000),
        ring_item(RecordKind::Enter, FIRST_SLOT, 0, &[]),
        message(CallInfo::ID, &words(&[1, 1, 8, 1])),
        ring_item(RecordKind::Resume, 0, 0x10800, &[]),
        call(2, 0x10400),
        call(3, 0x20400),
        message(ThreadEnd::ID, b"worker\0\0\0\0\0\0\0\0\0\0"),
    ];
    let mut seeds = vec![synthetic.concat()];
    for name in [
        "copies",
        "managed",
        "counted",
        "device-counted-mixed",
        "pc-memory",
    ] {
        let bytes = captured(name);
        let messages = kymo_gpu::capture::decode(&bytes).flat_map(|it| message(it.0, it.1));
        seeds.push(start.iter().copied().chain(messages).collect());
    }
    survives("ring", kymo_fuzz::ring, &seeds, 800);
}

#[test]
fn binaries() {
    let folder = Folder::new();
    // Without padding to pages, most changes hit something.
    let compile = |(compiler, source): (&str, &str)| {
        folder.compile(
            &format!("{compiler} -pthread -Wl,-z,noseparate-code"),
            source,
            "app",
        );
        fs::read(folder.path("app")).unwrap()
    };
    let sources = [
        ("cc -O2 -g1", "loops.c"),
        ("clang -O2", "control_flow.c"),
        ("c++ -O2 -s", "exceptions.cpp"),
    ];
    survives("binary", kymo_fuzz::binary, &sources.map(compile), 600);
}

#[test]
fn imports() {
    let folder = Folder::new();
    let recorded = Capture::timed("managed", &[]).replay(&folder);
    let exported = |format| fs::read(folder.path(recorded.export(format, &[]))).unwrap();
    let mut seeds = Vec::from(["rocpd", "json", "chrome"].map(exported));
    folder.shell(&format!(
        "'{KYMO}' export run.kymo --format csv -o csv && rm csv/*_stats.csv csv/*_info.csv"
    ));
    seeds.extend(files_in(&folder.path("csv")).map(|it| fs::read(it).unwrap()));
    survives("import", kymo_fuzz::import, &seeds, 400);
}

#[test]
fn definitions_of_counters() {
    let shipped = fs::read(repository("crates/kymo-gpu/src/derived/shipped.yaml")).unwrap();
    let dense = "a: {architectures: {amd: {expression: 'reduce(select(b, [DIMENSION_XCC=[0]]), max, [DIMENSION_XCC]) / (1.5 - b)'}}}\nb: {architectures: {amd: {expression: 'accumulate(c, HIGH_RES) * 2'}}}";
    survives(
        "counters",
        kymo_fuzz::counters,
        &[shipped, dense.into()],
        2000,
    );
}

#[test]
fn rules() {
    let rules = r#"{"required_tables": [{"name_prefix": "t_", "required_columns": ["a"], "min_rows": 1, "validation_queries": [{"description": "d", "error_message": "e", "query": "SELECT 1", "expected_result": 1, "comparison": "less_than"}]}]}"#;
    survives("rules", kymo_fuzz::rules, &[rules.into()], 1000);
}

#[test]
fn configs() {
    let seeds = [
        "0$rate = 50 # Hz\n$env:KYMO_NEVER_SET = a\nROCPROFSYS_SAMPLING_FREQ = ${rate}\nROCPROFSYS_CONFIG_FILE = absent\nROCPROFSYS_TRACE_PERIODS 1:2:3:cputime\nROCPROFSYS_CAUSAL_FIXED_SPEEDUP = '0 10-30:10'\nROCPROFSYS_SAMPLING_CPUS = 0,2-3",
        r#"1{"a": {"settings": {"ROCPROFSYS_TRACE": {"value": true}, "ROCPROFSYS_CAUSAL_SOURCE_SCOPE": ["a.c", "(b|c)+"]}}}"#,
        r#"1{"sampling": {"timer": {"value": "realtime"}, "frequency_hz": {"value": 5}}, "domains": {"gpu": {"metrics": {"temp": {"enabled": true}}}}, "settings": {"ROCPROFSYS_CI": 1}}"#,
        "2<a><settings><ROCPROFSYS_MODE><value>sampling</value></ROCPROFSYS_MODE><ROCPROFSYS_OUTPUT_PATH>a&amp;b</ROCPROFSYS_OUTPUT_PATH></settings></a>",
        "3# Two\npmc: SQ_WAVES tcc_hit_sum\nrange: 0:1\npmc: GRBM_COUNT",
        "4jobs:\n- &a {pmc: &b [SQ_WAVES], kernel_iteration_range: '[1-2]'}\n- {<<: *a, kernel_include_regex: a.*}\n- pmc_groups: [*b, [A]]\n",
        r#"5{"jobs": [{"sys_trace": true, "collection_period": ["1:2:3"], "output_format": ["csv"]}]}"#,
    ];
    survives("config", kymo_fuzz::config, &seeds.map(Into::into), 1000);
    assert!(std::env::var_os("KYMO_NEVER_SET").is_none());
}
