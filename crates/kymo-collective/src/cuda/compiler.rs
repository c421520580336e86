//! Compiles the collectives' kernels for the GPU that is present, with NVIDIA's run-time compiler
//! NVRTC. Kymo ships only their source, so building it needs no CUDA toolkit.

use std::ffi::{CString, c_char};

use crate::cuda::library::{self, Handle, functions};

const SOURCE: &str = concat!(
    include_str!("kernels/machine.cuh"),
    include_str!("kernels/bytes.cuh"),
    include_str!("kernels/steps.cuh"),
    include_str!("kernels/checks.cuh"),
    "\0"
);
const OLDEST_CUDA_VERSION: i32 = 12;

functions!(Compiler {
    nvrtcVersion(&mut i32, &mut i32);
    nvrtcCreateProgram(&mut Handle, *const u8, *const c_char, i32, usize, usize);
    nvrtcCompileProgram(Handle, i32, *const *const c_char);
    nvrtcGetProgramLogSize(Handle, &mut usize);
    nvrtcGetProgramLog(Handle, *mut u8);
    nvrtcGetCUBINSize(Handle, &mut usize);
    nvrtcGetCUBIN(Handle, *mut u8);
    nvrtcDestroyProgram(&mut Handle);
});

/// Loads the newest NVRTC up to this major version, and returns the prefix of its path.
fn load_nvrtc(newest_version: i32) -> Option<String> {
    // The empty prefix leaves the search to the dynamic loader.
    let mut prefixes = vec![String::new()];
    for variable in ["CUDA_HOME", "CUDA_PATH"] {
        if let Ok(toolkit) = std::env::var(variable) {
            prefixes.push(format!("{toolkit}/lib64/"));
        }
    }
    prefixes.push("/usr/local/cuda/lib64/".into());
    for major in (OLDEST_CUDA_VERSION..=newest_version).rev() {
        for prefix in &prefixes {
            if library::load(&format!("{prefix}libnvrtc.so.{major}")).is_ok() {
                return Some(prefix.clone());
            }
        }
    }
    None
}

impl Compiler {
    /// Loads the newest compiler whose code a driver of this major `version` runs.
    pub fn load(version: i32) -> Result<Self, String> {
        if version < OLDEST_CUDA_VERSION {
            return Err(format!(
                "the driver is for CUDA {version}. Update it to {OLDEST_CUDA_VERSION}"
            ));
        }
        let prefix = load_nvrtc(version).ok_or_else(|| {
            format!("libnvrtc.so.{version} is missing. Set CUDA_HOME, or add its folder to LD_LIBRARY_PATH")
        })?;
        let compiler = Self::find().map_err(|cause| format!("NVRTC: {cause}"))?;
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: the call only fills the two numbers.
        unsafe { (compiler.nvrtcVersion)(&mut major, &mut minor) };
        // NVRTC does not look for this in its own folder, and says so itself if it is missing.
        let _ = library::load(&format!("{prefix}libnvrtc-builtins.so.{major}.{minor}"));
        Ok(compiler)
    }

    /// Returns machine code for `sm_{architecture}`, for ranks that are spread over this many GPUs.
    pub fn compile(&self, architecture: i32, gpus: u32) -> Result<Vec<u8>, String> {
        let options = [format!("-arch=sm_{architecture}"), format!("-DGPUS={gpus}")]
            .map(|option| CString::new(option).unwrap_or_default());
        let option_pointers = options.each_ref().map(|option| option.as_ptr());
        let mut program = Handle::default();
        // SAFETY: all strings are terminated, and the buffer has the size that NVRTC asks for.
        unsafe {
            let name = c"kymo.cu".as_ptr();
            if (self.nvrtcCreateProgram)(&mut program, SOURCE.as_ptr(), name, 0, 0, 0) != 0 {
                return Err("NVRTC cannot start".into());
            }
            let status =
                (self.nvrtcCompileProgram)(program, options.len() as i32, option_pointers.as_ptr());
            // The output is the code after a success, and the log after a failure.
            let (get_size, get_output) = match status {
                0 => (self.nvrtcGetCUBINSize, self.nvrtcGetCUBIN),
                _ => (self.nvrtcGetProgramLogSize, self.nvrtcGetProgramLog),
            };
            let mut size = 0;
            get_size(program, &mut size);
            let mut output = vec![0; size.max(1)];
            let has_output = get_output(program, output.as_mut_ptr()) == 0;
            (self.nvrtcDestroyProgram)(&mut program);
            if status == 0 && has_output {
                return Ok(output);
            }
            let log = String::from_utf8_lossy(&output);
            let cause = log
                .lines()
                .next()
                .unwrap_or_default()
                .trim_end_matches('\0');
            Err(format!(
                "NVRTC cannot compile for sm_{architecture}: {cause}"
            ))
        }
    }
}
