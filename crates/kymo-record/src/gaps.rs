//! Counts what was not recorded, and puts it into words.

use std::collections::BTreeSet;
use std::path::Path;

use kymo_abi::causal::CausalNotice;
use kymo_abi::gpu::GpuNotice;
use kymo_abi::lifecycle::CoreNotice;
use kymo_abi::message::{MessageId, Notice, NoticeKind, split_off};
use kymo_abi::mpi::MpiNotice;
use kymo_abi::python::PythonNotice;
use kymo_abi::runtime::RuntimeNotice;
use kymo_abi::tracing::TracingNotice;
use kymo_store::{PartWriter, Stop};

use crate::GpuCounting;
use crate::rings::region_names::Names;
use crate::sources::mpi::static_search::SuspectLibraries;

#[derive(Default)]
pub struct Losses {
    /// These two hold only what finished images lost.
    pub lost_events: u64,
    pub wait_ticks: u64,
    pub lost_samples: u64,
    pub unmatched_exits: u64,
    pub damaged_rings: u64,
    pub backward_times: u64,
    pub dropped_by_cupti: u64,
    pub outliving_processes: u64,
    pub lost_launch_stacks: u64,
    pub unbalanced_pops: u64,
    pub nameless_regions: u64,
    pub deep_regions: u64,
    /// The MPI functions that programs import, and that have no wrapper.
    pub unwrapped_mpi: BTreeSet<String>,
    pub mpi_suspects: SuspectLibraries,
    /// Whether a program has switched its own tracing off, which leaves exits unmatched.
    pub has_muted: bool,
    /// Whether a process has used a GPU that can count what was asked for.
    pub is_counting_served: bool,
}

impl Losses {
    pub fn notice(&mut self, id: MessageId, payload: &[u8], part: &mut PartWriter) -> Option<()> {
        let number = split_off::<Notice>(payload)?.0.number;
        let text: String = match id {
            GpuNotice::ID => match GpuNotice::decode(payload)?.0 {
                GpuNotice::CuptiDropped => { self.dropped_by_cupti = self.dropped_by_cupti.saturating_add(number); return Some(()) }
                GpuNotice::CuptiMissing => "GPU work is not recorded: libcupti was not found. Install the CUDA toolkit \
                 or nvidia-cuda-cupti, of no later major version than the driver's, or set KYMO_CUPTI_LIBRARY to its path".into(),
                GpuNotice::CuptiVersion => format!(
                "GPU work is not recorded: libcupti has version {number}. Set KYMO_CUPTI_LIBRARY to one from CUDA 12 or 13"
            ),
                GpuNotice::CuptiRefused => format!(
                "GPU work is not recorded in full: CUPTI answered with error {number}. Turn off other \
                 GPU profilers, and check that libcupti suits the driver"
            ),
            // It is a gap only in a program that has such memory, which its decoder knows.
                GpuNotice::NoUnifiedMemory => return Some(()),
                GpuNotice::CudaUnobserved => "GPU work is not recorded: a process started CUDA, and the driver did not \
                 load Kymo. Have the program leave CUDA_INJECTION64_PATH as it is".into(),
                GpuNotice::FlushTimeout => "The GPU's profiling library did not give up its last records in time, so \
                 the last GPU work is missing. Synchronise before exiting".into(),
                GpuNotice::UnjudgedKernels => "Some kernels have no counters: the program could not reach the recorder, or has over 60,000 kernels. Raise ulimit -n, or count without a filter".into(),
                GpuNotice::NoFlusher => format!(
                "GPU work is not recorded in full, as no thread could be started for it: {}. Check the limits (ulimit -a)",
                std::io::Error::from_raw_os_error(number as i32)
            ),
                GpuNotice::UnknownTorch => "PyTorch's operators are not recorded, as its version is not known. Use 2.1 or later, or mark ranges with torch.cuda.nvtx".into(),
                GpuNotice::UncountedGraphs => "Kernels in CUDA graphs, or launched while one is captured, have no counters. Use --device-counters for those".into(),
                GpuNotice::UncountedContext => "Only the kernels of a device's first context have counters. Use --device-counters for the others".into(),
                GpuNotice::UncountedCollectives => "NCCL's kernels have no counters, as they wait for their peers. Use --device-counters for those".into(),
                GpuNotice::CountingStalled => format!(
                "A GPU's work did not end within {number} s, so its kernels are not counted from then on. If kernels wait for each other, leave them out with --exclude-kernels"
            ),
                GpuNotice::ReadingsDropped => "Some readings of a GPU's counters are lost, as their buffer overflowed. Raise --device-interval".into(),
                GpuNotice::RocmSdkMissing => "GPU work is not recorded: librocprofiler-sdk was not found. Install ROCm's \
                 rocprofiler-sdk package, or set ROCPROFILER_REGISTER_LIBRARY to its path".into(),
                GpuNotice::RocmSdkVersion => format!(
                "GPU work is not recorded: rocprofiler-sdk has version {}.{}.{}, and Kymo needs a complete 1.x. Use ROCm 7",
                number / 10000, number / 100 % 100, number % 100
            ),
            },
            CoreNotice::ID => match CoreNotice::decode(payload)?.0 {
                CoreNotice::NoFastPath => "This kernel or sandbox has no restartable sequences, so each traced call \
                 cost microseconds. Counts are exact; for true times, trace fewer functions".into(),
                CoreNotice::Unwrapped => format!(
                "Some calls of parallel runtimes are not recorded, as they could not be wrapped: {}. Please report it",
                std::io::Error::from_raw_os_error(number as i32)
            ),
            },
            TracingNotice::ID => match TracingNotice::decode(payload)?.0 {
                TracingNotice::NoCounter => format!(
                "Some threads' regions lack an event of --region-metrics: {}",
                kymo_linux::perf::explain(&std::io::Error::from_raw_os_error(number as i32))
            ),
                TracingNotice::UnofferedModule => format!(
                "A library that was loaded later is not traced, as its process could not reach the recorder: {}. Raise ulimit -n, or link it or preload it",
                std::io::Error::from_raw_os_error(number as i32)
            ),
            },
            RuntimeNotice::ID => match RuntimeNotice::decode(payload)?.0 {
                RuntimeNotice::Nameless => { self.nameless_regions += 1; return Some(()) }
                RuntimeNotice::OtherOpenMpTool => "OpenMP's regions are not recorded, as the program has an OMPT tool of its \
                 own. Unset OMP_TOOL_LIBRARIES, or unlink that tool".into(),
            },
            MpiNotice::ID => match MpiNotice::decode(payload)?.0 {
                MpiNotice::UnknownMpi => "MPI's calls are not recorded: its binary interface is neither Open MPI's nor \
                 MPICH's, nor version 1 of the standard one. Trace them as plain functions, with --libraries mpi".into(),
                MpiNotice::UnseenMpi => "MPI's calls are not recorded, as the program reaches them through dlsym, or from the \
                 library that holds MPI. Trace them as plain functions, with --libraries mpi".into(),
            },
            CausalNotice::ID => match CausalNotice::decode(payload)?.0 {
                CausalNotice::NoExperiments => "Some threads are neither sampled nor paused, so the predictions may be wrong. Check \
                 that they can read the recorder's /proc/PID/fd, and their limits (ulimit -a)".into(),
                CausalNotice::CoarseExperiments => "Some threads are sampled only at the kernel's tick rate, as perf is refused, which \
                 blurs predictions for short periods. `kymo doctor` gives the remedy".into(),
                CausalNotice::SignalReserved => format!(
                "The program was kept from changing the handler of signal {number}, which the experiments use. If it needs that signal, change its number"
            ),
            },
            PythonNotice::ID => match PythonNotice::decode(payload)?.0 {
                PythonNotice::UnknownPython => "Python's calls are not traced in an interpreter that Kymo does not know. \
                 Use CPython 3.9 to 3.15".into(),
                PythonNotice::UnknownGreenlets => "The Python calls of different greenlets are shown inside each other, \
                 as Kymo does not know this greenlet module. Use greenlet 3".into(),
                PythonNotice::DeepPython => "Python's calls were not traced while a thread had used over half of its \
                 stack, so some are missing. Raise ulimit -s or threading.stack_size, or use Python 3.12 or later".into(),
                PythonNotice::InlinedSubscripts => "Most calls of __getitem__ methods are missing, as Python 3.11.0 to 3.11.3 \
                 hide them from tools. Use 3.11.4 or later".into(),
                PythonNotice::ManyBuiltins => "Some calls of Python's built-in functions are not traced, as there are over \
                 10,000 such functions. Trace their library with --libraries".into(),
            },
            _ => return None,
        };
        part.gap(text);
        Some(())
    }

    pub fn store(&self, names: &Names, counting: Option<&GpuCounting>, part: &mut PartWriter) {
        let gaps = [
            (
                self.lost_events,
                "events were lost: the recorder was stopped or stuck, or a process had over 4,096 threads. Write to faster storage, or trace fewer functions",
            ),
            (
                self.lost_samples,
                "samples and thread switches were lost, as the recorder did not keep up. Lower --frequency, leave it a free CPU, or raise ulimit -l for larger buffers",
            ),
            (
                self.dropped_by_cupti,
                "GPU records were dropped by CUPTI, for lack of memory. Free some, or record a shorter window",
            ),
            (
                self.lost_launch_stacks,
                "GPU launches have no stack, as the recorder did not keep up. Leave it a free CPU",
            ),
            (
                self.unbalanced_pops,
                "pop(s) of regions had no push, and are ignored. Check that they balance",
            ),
            (
                self.deep_regions,
                "region(s) began inside 1,024 others, and are left out. Check that each is ended",
            ),
            (
                self.nameless_regions,
                "name(s) of regions were null or empty, and stand as [unnamed]",
            ),
            (
                names.mangled,
                "name(s) of regions are not UTF-8, and have their other bytes replaced",
            ),
            (
                names.folded,
                "regions or arguments stand as [other], as there are too many names. Keep numbers out of them",
            ),
            (
                self.damaged_rings,
                "times the program overwrote Kymo's shared memory, and records were discarded. Check it for stray writes",
            ),
            (
                self.backward_times,
                "events were dated before their thread's last, and were moved up to it: the CPUs' time-stamp counters disagree. Bind each thread to one CPU, and see `kymo doctor`",
            ),
            (
                self.unmatched_exits,
                "function exits had no matching entry, as when code switches stacks by itself or jumps between functions. Counts hold, but those functions' times may not",
            ),
            (
                self.outliving_processes,
                "process(es) were still running when the command ended, and are recorded only until then. Make the command wait for them",
            ),
        ];
        for (count, text) in gaps.into_iter().filter(|(count, _)| *count > 0) {
            part.gap(format!("{count} {text}"));
        }
        self.mpi_suspects.search(part);
        if !self.unwrapped_mpi.is_empty() {
            part.gap(unwrapped_mpi(&self.unwrapped_mpi));
        }
        counting
            .and_then(|it| it.gap(self.is_counting_served))
            .into_iter()
            .for_each(|it| part.add_gap(it));
    }
}

fn unwrapped_mpi(functions: &BTreeSet<String>) -> String {
    const MAX_NAMED: usize = 8;
    let mut names = Vec::from_iter(functions.iter().take(MAX_NAMED).cloned()).join(", ");
    if functions.len() > MAX_NAMED {
        names += &format!(" and {} more", functions.len() - MAX_NAMED);
    }
    format!(
        "The program imports MPI functions that Kymo does not wrap: {names}. If it calls them, their \
         messages are missing. Trace them as plain functions, with --libraries mpi"
    )
}

pub fn stopped(stop: &Stop, seconds: f64) -> String {
    let cause = match stop {
        Stop::Limit => "the run reached --max-size. Raise that, or trace fewer functions".into(),
        Stop::Failed(error) => format!(
            "the run could not be written: {error}. Free some space, or choose another place with -o"
        ),
    };
    format!("Recording stopped after {seconds:.3} s, while the program ran on: {cause}")
}

/// Present if a noticeable part of the CPU time was the kernel's.
pub fn unsampled_kernel(usage: libc::rusage) -> Option<String> {
    let [user, kernel] =
        [usage.ru_utime, usage.ru_stime].map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6);
    (kernel > 0.1 && kernel > user / 10.0).then(|| format!(
        "{kernel:.1} s of CPU time in the kernel, beside {user:.1} s in the program, has no stacks and stands as [kernel]. \
         Set kernel.perf_event_paranoid to 1 to charge it to the calling stacks"
    ))
}

/// Why a command never loaded the agent.
pub fn never_joined(program: &Path) -> String {
    let path = crate::process::launch::locate(program);
    let file =
        std::fs::File::open(&path).and_then(|file| kymo_linux::mapping::code_file(&path, file));
    let is_static =
        file.is_ok_and(|it| kymo_symbols::Binary::parse(it.bytes()).is_ok_and(|it| it.is_static()));
    let cause = if is_static {
        "it is statically linked. Link it dynamically"
    } else {
        "it is set-uid or 32-bit, or it ended before its libraries were loaded. Run a 64-bit copy that is not set-uid"
    };
    format!(
        "The functions and GPU work of {} are not recorded, as it did not load Kymo's agent: {cause}",
        program.display()
    )
}
