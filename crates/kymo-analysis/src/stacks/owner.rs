//! Tells the user's own code from installed packages and from the system's libraries.
//!
//! A finding names the user's own line, as that is what they can change.

use kymo_store::{Frame, FrameKind, Run, file_name};

/// Who a function belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeOwner {
    /// The user's program.
    User,
    /// An installed application or library, such as PyTorch.
    Package,
    /// The C library, a language's standard library, or the runtime of MPI, OpenMP or a GPU.
    System,
}

/// The starts of the file names of the system's binaries, wherever those are installed.
#[rustfmt::skip]
const SYSTEM_BINARIES: [&str; 33] = [
    "libc.", "libc-", "libm.", "libm-", "libmvec", "libpthread", "librt.", "libdl.", "ld-", "[vdso]",
    "libgcc_s", "libstdc++", "libc++", "libgfortran", "libgomp", "libomp.", "libiomp5", "python",
    "libpython", "libmpi", "libopen-", "libpmix", "mca_", "libuc", "libfabric", "libcuda", "libcupti",
    "libnccl", "librccl", "libamdhip", "libhsa-", "librocprofiler", "libevent",
];
/// The starts of the names of the system's functions that are linked into programs.
#[rustfmt::skip]
const SYSTEM_FUNCTIONS: [&str; 12] = [
    "std::", "core::", "alloc::", "<std::", "<core::", "<alloc::", "__libc_", "__gnu_cxx::",
    "libcudart_static", "__cuda", "__device_stub", "runtime.",
];
/// The starts of the paths of the system's headers and of Rust's standard library.
const SYSTEM_SOURCES: [&str; 3] = ["/usr/include/", "/usr/lib/gcc/", "/rustc/"];
const INSTALLED_FOLDERS: [&str; 5] = ["/usr/", "/lib/", "/lib64/", "/bin/", "/nix/store/"];
/// Where programs that users have built live, although it is under `/usr`.
const SOURCE_FOLDER: &str = "/usr/src/";
#[rustfmt::skip]
const PACKAGE_FOLDERS: [&str; 5] = [
    "/site-packages/", "/dist-packages/", "/.cargo/registry/", "/node_modules/", "/pkg/mod/",
];

pub fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

fn is_in_package(path: &str) -> bool {
    PACKAGE_FOLDERS.iter().any(|folder| path.contains(folder))
}

fn is_python_standard_library(path: &str) -> bool {
    let is_in_prefix = path.contains("/lib/python3") || path.contains("/lib64/python3");
    path.starts_with("<frozen ") || (is_in_prefix && !is_in_package(path))
}

/// Whether `function` is one of the API of CUDA's runtime, which programs link statically.
fn is_cuda_call(function: &str) -> bool {
    let rest = function.strip_prefix("cuda").unwrap_or_default();
    rest.starts_with(char::is_uppercase)
}

impl CodeOwner {
    /// The owner of `frame`, which lies in the binary at the path `module`.
    pub fn of(frame: &Frame, module: &str, run: &Run) -> Self {
        let file = frame.file.map(|file| run.text(file));
        if frame.kind == FrameKind::Python {
            Self::of_python(file.unwrap_or(module))
        } else {
            Self::of_native(run.plain(frame.function), file, module)
        }
    }

    fn of_python(file: &str) -> Self {
        // Libraries generate code, such as a dataclass's methods, under this name.
        if is_python_standard_library(file) || file == "<string>" {
            Self::System
        } else if is_in_package(file) {
            Self::Package
        } else {
            Self::User
        }
    }

    fn of_native(function: &str, file: Option<&str>, module: &str) -> Self {
        let binary = file_name(module);
        if starts_with_any(binary, &SYSTEM_BINARIES)
            || is_python_standard_library(module)
            || starts_with_any(function, &SYSTEM_FUNCTIONS)
            || function == "_start"
            || is_cuda_call(function)
            || file.is_some_and(|file| starts_with_any(file, &SYSTEM_SOURCES))
        {
            return Self::System;
        }
        let is_installed =
            starts_with_any(module, &INSTALLED_FOLDERS) && !module.starts_with(SOURCE_FOLDER);
        // Conda, Spack and modules install anywhere. Their libraries have no source lines.
        let is_bare_library = binary.contains(".so") && file.is_none();
        if is_installed
            || is_bare_library
            || is_in_package(module)
            || file.is_some_and(is_in_package)
        {
            Self::Package
        } else {
            Self::User
        }
    }
}

/// The name under which a binary or a Python file counts in the table of libraries.
pub fn library_name(path: &str) -> &str {
    if path.contains(".so") {
        return file_name(path);
    }
    if is_python_standard_library(path) {
        return "Python's standard library";
    }
    match path.rsplit_once("-packages/") {
        Some((_, inside)) => inside.split('/').next().unwrap_or(inside),
        None => file_name(path),
    }
}

#[cfg(test)]
mod tests {
    use super::CodeOwner::*;
    use super::*;

    #[test]
    fn python_code_is_told_by_its_folder() {
        for (file, owner) in [
            ("/home/u/train.py", User),
            ("/env/lib/python3.12/site-packages/torch/nn.py", Package),
            ("/env/lib/python3.12/queue.py", System),
            ("<frozen importlib._bootstrap>", System),
        ] {
            assert_eq!(CodeOwner::of_python(file), owner, "{file}");
        }
    }

    #[test]
    fn native_code_is_told_by_its_binary_its_source_and_its_name() {
        for (function, file, module, owner) in [
            ("solve", None, "/home/u/app", User),
            ("cudaq_solve", Some("a.c"), "/home/u/libmine.so", User),
            ("dgemm", None, "/conda/lib/libopenblas.so.0", Package),
            ("Pair::compute", None, "/usr/bin/lmp", Package),
            ("sort", Some("/usr/include/c++/12/algo.h"), "/app", System),
            ("cudaMalloc", None, "/home/u/app", System),
            ("pow", Some("pow.c"), "/conda/lib/libm.so.6", System),
        ] {
            assert_eq!(CodeOwner::of_native(function, file, module), owner);
        }
    }

    #[test]
    fn the_files_of_a_python_package_are_one_library() {
        assert_eq!(library_name("/v/site-packages/torch/nn/x.py"), "torch");
        assert_eq!(
            library_name("/v/site-packages/torch/libc10.so"),
            "libc10.so"
        );
        assert_eq!(library_name("/home/u/train.py"), "train.py");
    }
}
