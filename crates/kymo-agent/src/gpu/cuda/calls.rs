//! Decides which calls of CUDA's two APIs, the runtime and the driver, are recorded, and turns
//! CUPTI's records for them on and off.

use core::ffi::CStr;
use core::ptr::null;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::gpu::cupti::kind;

use super::library::Cupti;
use crate::gpu::gpu_calls::{Role, Verb};

/// More than the number of functions in either API.
pub const MAX_CALLBACK_ID: u32 = 2048;

/// The role of each call, by CUPTI's domain and id, so that a launch's callback need not read its
/// name.
static ROLES: [[AtomicU8; MAX_CALLBACK_ID as usize]; 3] =
    [const { [const { AtomicU8::new(Role::Other as u8) }; _] }; _];

/// One of the two APIs.
#[derive(Clone, Copy, PartialEq)]
pub struct Api {
    /// The kind of its activity records.
    pub kind: u32,
    /// The domain of its callbacks.
    pub domain: u32,
    prefix: &'static str,
}

pub const APIS: [Api; 2] = [
    Api {
        kind: kind::RUNTIME,
        domain: 2,
        prefix: "cuda",
    },
    Api {
        kind: kind::DRIVER,
        domain: 1,
        prefix: "cu",
    },
];

impl Api {
    /// The id and the name of each of the API's calls.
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

    /// The calls that are recorded. The recorder ignores all others.
    pub fn recorded_calls(self, cupti: &Cupti) -> impl Iterator<Item = (u32, &[u8])> {
        self.calls(cupti)
            .filter(move |(_, name)| self.verb(name).is_recorded())
    }

    pub fn learn_role(self, id: u32, name: &[u8]) -> Role {
        let role = self.verb(name).role();
        if let Some(slot) = self.role_slot(id) {
            slot.store(role as u8, Relaxed);
        }
        role
    }

    /// What [`Self::learn_role`] has found.
    pub fn role(self, id: u32) -> Role {
        self.role_slot(id)
            .map_or(Role::Other, |slot| Role::numbered(slot.load(Relaxed)))
    }

    fn role_slot(self, id: u32) -> Option<&'static AtomicU8> {
        ROLES.get(self.domain as usize)?.get(id as usize)
    }

    pub fn verb(self, name: &[u8]) -> Verb<'_> {
        Verb::of(name, self.prefix)
    }
}
