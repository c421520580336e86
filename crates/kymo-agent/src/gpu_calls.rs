//! Which calls of CUDA and HIP are recorded. Both give theirs the same names, after a prefix.

use kymo_abi::handshake::wish;

use crate::config;

const LAUNCHES: [&str; 8] = [
    "Launch",
    "GraphLaunch",
    "Memcpy",
    "Memset",
    "ModuleLaunch",
    "ExtLaunch",
    "ExtModuleLaunch",
    "DrvLaunch",
];
/// With the launches, the calls that start or wait for work. Tracing all would double the cost.
const OTHERS: [&str; 16] = [
    "DeviceSynchronize",
    "CtxSynchronize",
    "StreamSynchronize",
    "EventSynchronize",
    "StreamWaitEvent",
    "Malloc",
    "MemAlloc",
    "HostAlloc",
    "MemHostAlloc",
    "Free",
    "HostMalloc",
    "HostFree",
    "ExtMalloc",
    "MemFree",
    "MemPrefetch",
    "GraphInstantiate",
];

/// A function's name, without its library's prefix.
#[derive(Clone, Copy)]
pub struct Verb<'a>(&'a [u8]);

impl<'a> Verb<'a> {
    pub fn of(name: &'a [u8], prefix: &str) -> Self {
        Self(name.strip_prefix(prefix.as_bytes()).unwrap_or_default())
    }

    pub fn is_recorded(self) -> bool {
        config::get().wants(wish::ALL_GPU_CALLS) || self.is_launch() || self.is_any(&OTHERS)
    }

    pub fn is_launch(self) -> bool {
        self.is_any(&LAUNCHES)
    }

    pub fn runs_kernel(self) -> bool {
        self.is_any(&["LaunchKernel", "LaunchCooperativeKernel"])
    }

    pub fn runs_graph(self) -> bool {
        self.is_any(&["GraphLaunch"])
    }

    /// Whether a stream is then being captured.
    pub fn captures(self) -> Option<bool> {
        let begins = self.is_any(&["StreamBeginCapture"]);
        (begins || self.is_any(&["StreamEndCapture"])).then_some(begins)
    }

    /// Whether it is then on.
    pub fn switches_profiler(self) -> Option<bool> {
        self.is_any(&["ProfilerStart", "ProfilerStop"]).then(|| self.is_any(&["ProfilerStart"]))
    }

    fn is_any(self, verbs: &[&str]) -> bool {
        verbs.iter().any(|it| self.0.starts_with(it.as_bytes()))
    }
}
