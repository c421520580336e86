//! Compiles the kernels for the GPU that is there, with NVRTC.

use std::ffi::{CString, c_char};

use super::library::{self, Handle, functions};

const SOURCE: &str = concat!(
    include_str!("kernels/machine.cuh"),
    include_str!("kernels/bytes.cuh"),
    include_str!("kernels/steps.cuh"),
    include_str!("kernels/checks.cuh"),
    "\0"
);
const OLDEST_VERSION: i32 = 12;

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

impl Compiler {
    /// The newest whose code a driver of this major version runs.
    pub fn load(version: i32) -> Result<Self, String> {
        let named = ["CUDA_HOME", "CUDA_PATH"]
            .into_iter()
            .filter_map(|it| std::env::var(it).ok());
        let toolkits = named
            .chain(["/usr/local/cuda".into()])
            .map(|it| it + "/lib64/");
        let folders = Vec::from_iter([String::new()].into_iter().chain(toolkits));
        if version < OLDEST_VERSION {
            return Err(format!(
                "the driver is for CUDA {version}. Update it to {OLDEST_VERSION}"
            ));
        }
        let majors = (OLDEST_VERSION..=version).rev();
        let (folder, _) = majors
            .flat_map(|major| folders.iter().map(move |it| (it, major)))
            .find(|(folder, major)| library::open(&format!("{folder}libnvrtc.so.{major}")).is_ok())
            .ok_or(format!(
                "libnvrtc.so.{version} is missing. Set CUDA_HOME, or add its folder to LD_LIBRARY_PATH"
            ))?;
        let it = Self::find().map_err(|it| format!("NVRTC: {it}"))?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it only fills the two.
        unsafe { (it.nvrtcVersion)(&mut major, &mut minor) };
        // NVRTC does not look for this in its own folder, and says so itself if it is missing.
        let _ = library::open(&format!("{folder}libnvrtc-builtins.so.{major}.{minor}"));
        Ok(it)
    }

    /// Machine code for `sm_{architecture}`, whose ranks are on this many GPUs.
    pub fn compile(&self, architecture: i32, gpus: u32) -> Result<Vec<u8>, String> {
        let options = [format!("-arch=sm_{architecture}"), format!("-DGPUS={gpus}")]
            .map(|it| CString::new(it).unwrap_or_default());
        let (mut program, pointers) = (Handle::default(), options.each_ref().map(|it| it.as_ptr()));
        // SAFETY: all strings are terminated, and each buffer has the size that NVRTC asks for.
        unsafe {
            let name = c"kymo.cu".as_ptr();
            if (self.nvrtcCreateProgram)(&mut program, SOURCE.as_ptr(), name, 0, 0, 0) != 0 {
                return Err("NVRTC cannot start".into());
            }
            let status =
                (self.nvrtcCompileProgram)(program, pointers.len() as i32, pointers.as_ptr());
            let (get_size, get) = match status {
                0 => (self.nvrtcGetCUBINSize, self.nvrtcGetCUBIN),
                _ => (self.nvrtcGetProgramLogSize, self.nvrtcGetProgramLog),
            };
            let mut size = 0;
            get_size(program, &mut size);
            let mut bytes = vec![0; size.max(1)];
            let is_done = get(program, bytes.as_mut_ptr()) == 0 && status == 0;
            (self.nvrtcDestroyProgram)(&mut program);
            if is_done {
                return Ok(bytes);
            }
            let log = String::from_utf8_lossy(&bytes);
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
