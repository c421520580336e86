//! Asks rocprofiler-sdk for the machine's CPUs and GPUs, which it calls *agents*.

use core::ffi::c_void;

use kymo_abi::gpu::hardware::Service;
use kymo_abi::gpu::rocm_items::ItemKind;

use super::sdk::{self, Record, Sdk, Status};
use super::{definitions, items};
use crate::core::text::list;

/// Eight cards of eight partitions, twice over.
pub const MAX_GPUS: usize = 128;
const VERSION: u32 = 1;
/// An agent is asked for as far as its visibility. The SDK refuses a size beyond its own, and the
/// UUID that follows has not always been as long.
const BYTES: usize = 296;
const GPU: u32 = 2;
// Offsets in `rocprofiler_agent_v0_t`.
const ID: usize = 8;
const TYPE: usize = 16;
const PRODUCT: usize = 264;
const VISIBILITY: usize = 292;
// The bits of an agent's visibility.
const VISIBLE_TO_HSA: u32 = 1;
const VISIBLE_TO_HIP: u32 = 2;

/// The GPUs that the program can see.
pub struct Gpus {
    /// The GPUs that `ROCR_VISIBLE_DEVICES` leaves.
    pub of_hsa: GpuList,
    /// The GPUs of HSA that `HIP_VISIBLE_DEVICES` and its synonyms leave.
    pub of_hip: GpuList,
}

/// The ids of the machine's GPUs.
pub struct GpuList {
    ids: [u64; MAX_GPUS],
    count: usize,
}

impl GpuList {
    const EMPTY: Self = Self {
        ids: [0; MAX_GPUS],
        count: 0,
    };

    pub fn ids(&self) -> &[u64] {
        self.ids.get(..self.count).unwrap_or_default()
    }

    fn push(&mut self, id: u64) {
        if let Some(slot) = self.ids.get_mut(self.count) {
            *slot = id;
            self.count += 1;
        }
    }
}

/// Sends each agent.
pub fn describe(sdk: &Sdk) -> Gpus {
    let mut gpus = Gpus {
        of_hsa: GpuList::EMPTY,
        of_hip: GpuList::EMPTY,
    };
    // SAFETY: the callback gets `gpus`, before the call returns.
    let status =
        unsafe { (sdk.query_available_agents)(VERSION, take, BYTES, (&raw mut gpus).cast()) };
    items::report(Service::Tracing, sdk::check(status));
    gpus
}

unsafe extern "C" fn take(
    _: u32,
    agents: *const *const u8,
    count: usize,
    gpus: *mut c_void,
) -> Status {
    // SAFETY: the SDK passes that many agents, and what `describe` gave it.
    unsafe {
        let gpus = &mut *gpus.cast::<Gpus>();
        for agent in list(agents, count).iter().map(|agent| Record::at(*agent)) {
            definitions::define(ItemKind::Agent, agent.0, agent.text(PRODUCT));
            let visibility = agent.half_word(VISIBILITY);
            if agent.half_word(TYPE) != GPU || visibility & VISIBLE_TO_HSA == 0 {
                continue;
            }
            gpus.of_hsa.push(agent.word(ID));
            if visibility & VISIBLE_TO_HIP != 0 {
                gpus.of_hip.push(agent.word(ID));
            }
        }
    }
    0
}
