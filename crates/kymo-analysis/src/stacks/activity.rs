//! Recognises the kinds of work that have a name of their own, such as an import, in a call stack.

use kymo_store::{Frame, FrameKind, Run, file_name};
use serde::{Deserialize, Serialize};

use super::owner::starts_with_any;

/// What the sampler calls the frames of Kymo's agent and its probes.
pub const AGENT_MARKER: &str = "[kymo]";
/// What the sampler calls the frames of Python's garbage collector.
const GC_MARKER: &str = "[garbage collection]";
#[rustfmt::skip]
const RUNTIME_STARTS: [&str; 10] = [
    "MPI_Init", "MPI_Init_thread", "MPI_Session_init", "shmem_init", "cuInit",
    "cuDevicePrimaryCtxRetain", "hipInit", "hsa_init", "ncclCommInitRank", "ncclCommInitRankConfig",
];
#[rustfmt::skip]
const FILE_CALLS: [&str; 14] = [
    "read", "write", "pread", "pwrite", "pread64", "pwrite64", "readv", "writev", "open", "open64",
    "openat", "close", "fsync", "fdatasync",
];
/// The Python files that are on a stack only while a model or a kernel is being compiled.
#[rustfmt::skip]
const COMPILER_FILES: [&str; 7] = [
    "torch/_dynamo/convert_frame.py", "torch/_dynamo/symbolic_convert.py", "torch/_inductor/graph.py",
    "torch/_inductor/codecache.py", "triton/compiler/compiler.py", "jax/_src/compiler.py",
    "numba/core/compiler.py",
];
/// The Python files that make a training loop's batches, in its own process and in workers.
const LOADER_FILES: [&str; 2] = [
    "torch/utils/data/dataloader.py",
    "torch/utils/data/_utils/worker.py",
];

/// A kind of work that has a name of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Activity {
    /// The recording itself, in Kymo's agent or in the GPU vendor's tracing library.
    Recording,
    /// A garbage collection of Python.
    GarbageCollection,
    /// An import of a Python module.
    Import,
    /// The compilation of a model or a kernel while the program runs.
    Compilation,
    /// Making a batch of input, or waiting for one.
    Loading,
    /// The start of MPI or of a GPU's runtime, or the end of Python's.
    RuntimeLifecycle,
    /// A call that reads, writes or syncs a file.
    FileIo,
}

impl Activity {
    /// The activity that begins with `frame`, which lies in the binary at the path `module`.
    pub fn of(frame: &Frame, module: &str, run: &Run) -> Option<Self> {
        let function = run.plain(frame.function);
        if frame.kind == FrameKind::Python {
            return Self::of_python(function, frame.file.map_or(module, |file| run.text(file)));
        }
        let public_name = function.trim_start_matches(['_', 'P']);
        let public_name = public_name
            .trim_start_matches("GI_")
            .trim_start_matches('_');
        if function == GC_MARKER {
            Some(Self::GarbageCollection)
        } else if starts_with_any(file_name(module), &["libcupti", "librocprofiler-sdk"]) {
            Some(Self::Recording)
        } else if RUNTIME_STARTS.contains(&public_name) {
            Some(Self::RuntimeLifecycle)
        } else if function == "nvrtcCompileProgram" {
            Some(Self::Compilation)
        } else if FILE_CALLS.contains(&public_name.trim_start_matches("libc_"))
            || public_name.starts_with("MPI_File")
        {
            Some(Self::FileIo)
        } else {
            None
        }
    }

    fn of_python(function: &str, file: &str) -> Option<Self> {
        let is_any = |files: &[&str]| files.iter().any(|end| file.ends_with(end));
        let is_inductor_entry = file.ends_with("torch/_inductor/compile_fx.py")
            && function.trim_start_matches('_').starts_with("compile_fx");
        if function == "_find_and_load" && file.contains("importlib") {
            Some(Self::Import)
        } else if is_any(&COMPILER_FILES) || is_inductor_entry {
            Some(Self::Compilation)
        } else if is_any(&LOADER_FILES) {
            Some(Self::Loading)
        } else {
            None
        }
    }

    /// The activity of a stack in which `inner` begins during this one. The outer one is mostly the
    /// reason: a collection during an import is a cost of that import.
    pub fn with_inner(self, inner: Self) -> Self {
        match (self, inner) {
            (_, Self::Recording) | (Self::Loading, Self::GarbageCollection | Self::Import) => inner,
            _ => self,
        }
    }

    /// Whether every job of its kind pays for this once, however long it runs.
    pub fn is_fixed_cost(self) -> bool {
        matches!(self, Self::Import | Self::RuntimeLifecycle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_compiled_code_is_no_compilation() {
        let of = |function, file| Activity::of_python(function, &format!("/v/torch/{file}"));
        assert_eq!(of("_fn", "_dynamo/eval_frame.py"), None);
        assert_eq!(of("run", "_inductor/compile_fx.py"), None);
        assert_eq!(
            of("_compile", "_dynamo/convert_frame.py"),
            Some(Activity::Compilation)
        );
    }

    #[test]
    fn a_collection_belongs_to_an_import_and_not_to_a_loader() {
        let collection = Activity::GarbageCollection;
        assert_eq!(Activity::Import.with_inner(collection), Activity::Import);
        assert_eq!(Activity::Loading.with_inner(collection), collection);
    }
}
