//! Which calls of CUDA and HIP are recorded. Both give theirs the same names, after a prefix.

use crate::core::config;

/// How the names of the calls with each role begin. The first match holds.
const ROLES: [(Role, &[&str]); 7] = [
    (
        Role::RunsKernel,
        &["LaunchKernel", "LaunchCooperativeKernel"],
    ),
    (Role::RunsGraph, &["GraphLaunch"]),
    (
        Role::RunsOtherWork,
        &[
            "Launch",
            "Memcpy",
            "Memset",
            "ModuleLaunch",
            "ExtLaunch",
            "ExtModuleLaunch",
            "HccModuleLaunch",
            "DrvLaunch",
            "DrvMemcpy",
        ],
    ),
    (Role::BeginsCapture, &["StreamBeginCapture"]),
    (Role::EndsCapture, &["StreamEndCapture"]),
    (Role::StartsProfiler, &["ProfilerStart"]),
    (Role::StopsProfiler, &["ProfilerStop"]),
];
/// The calls that start or wait for work, beside the launches. Tracing all calls would double the
/// cost.
const OTHERS: &[&str] = &[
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
    "MemCreate",
    "MemMap",
    "MemSetAccess",
    "MemUnmap",
    "MemRelease",
    "MemPrefetch",
    "GraphInstantiate",
];

/// What a call does, as far as callbacks care.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Other,
    RunsKernel,
    RunsGraph,
    /// The call starts work that is no kernel, such as a copy.
    RunsOtherWork,
    BeginsCapture,
    EndsCapture,
    StartsProfiler,
    StopsProfiler,
}

impl Role {
    /// The inverse of `as u8`.
    pub fn numbered(number: u8) -> Self {
        ROLES
            .into_iter()
            .map(|(role, _)| role)
            .find(|role| *role as u8 == number)
            .unwrap_or(Self::Other)
    }

    pub fn is_launch(self) -> bool {
        matches!(
            self,
            Self::RunsKernel | Self::RunsGraph | Self::RunsOtherWork
        )
    }

    /// For a call that starts or stops profilers, whether they are on after it.
    pub fn switches_profiler(self) -> Option<bool> {
        matches!(self, Self::StartsProfiler | Self::StopsProfiler)
            .then(|| self == Self::StartsProfiler)
    }
}

/// A function's name, without its library's prefix.
#[derive(Clone, Copy)]
pub struct Verb<'a>(&'a [u8]);

impl<'a> Verb<'a> {
    pub fn of(name: &'a [u8], prefix: &str) -> Self {
        Self(name.strip_prefix(prefix.as_bytes()).unwrap_or_default())
    }

    pub fn is_recorded(self) -> bool {
        config::settings().all_gpu_calls || self.role().is_launch() || self.is_any(OTHERS)
    }

    pub fn role(self) -> Role {
        ROLES
            .into_iter()
            .find(|(_, verbs)| self.is_any(verbs))
            .map_or(Role::Other, |(role, _)| role)
    }

    fn is_any(self, verbs: &[&str]) -> bool {
        verbs.iter().any(|verb| self.0.starts_with(verb.as_bytes()))
    }
}
