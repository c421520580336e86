//! The calls of CUDA's two APIs, and which of them are recorded.

use core::ffi::CStr;
use core::ptr::null;

use kymo_abi::cupti::kind;
use kymo_abi::handshake::wish;

use super::library::Cupti;
use crate::config;

/// More than the number of functions in either API.
const MAX_CALLBACK_ID: u32 = 2048;
const LAUNCHES: [&str; 4] = ["Launch", "GraphLaunch", "Memcpy", "Memset"];
/// With the launches, the calls that start or wait for work. Tracing all would double the cost.
const OTHERS: [&str; 13] = [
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
    "MemFree",
    "MemPrefetch",
    "GraphInstantiate",
];

#[derive(Clone, Copy, PartialEq)]
pub struct Api {
    /// That of its activity records.
    pub kind: u32,
    /// That of its callbacks.
    pub domain: u32,
    prefix: &'static str,
}

pub const APIS: [Api; 2] = [
    Api { kind: kind::RUNTIME, domain: 2, prefix: "cuda" },
    Api { kind: kind::DRIVER, domain: 1, prefix: "cu" },
];

impl Api {
    /// The id and the name of each.
    pub fn calls(self, cupti: &Cupti) -> impl Iterator<Item = (u32, &[u8])> {
        (1..MAX_CALLBACK_ID).filter_map(move |id| {
            let mut name = null();
            // SAFETY: on success CUPTI points `name` at a static string.
            unsafe {
                let is_known =
                    (cupti.get_call_name)(self.domain, id, &mut name) == 0 && !name.is_null();
                is_known.then(|| (id, CStr::from_ptr(name).to_bytes()))
            }
        })
    }

    /// The recorder ignores all others.
    pub fn recorded_calls(self, cupti: &Cupti) -> impl Iterator<Item = (u32, &[u8])> {
        self.calls(cupti).filter(move |(_, name)| self.is_recorded(name))
    }

    pub fn is_recorded(self, name: &[u8]) -> bool {
        config::get().wants(wish::ALL_GPU_CALLS)
            || self.is_launch(name)
            || self.is_any(name, &OTHERS)
    }

    pub fn is_launch(self, name: &[u8]) -> bool {
        self.is_any(name, &LAUNCHES)
    }

    /// Whether it is then on.
    pub fn switches_profiler(self, name: &[u8]) -> Option<bool> {
        self.is_any(name, &["ProfilerStart", "ProfilerStop"])
            .then(|| self.is_any(name, &["ProfilerStart"]))
    }

    fn is_any(self, name: &[u8], verbs: &[&str]) -> bool {
        let verb = name.strip_prefix(self.prefix.as_bytes()).unwrap_or_default();
        verbs.iter().any(|it| verb.starts_with(it.as_bytes()))
    }
}
