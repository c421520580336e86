//! The machine's processors, which the SDK calls agents.

use core::ffi::c_void;

use kymo_abi::rocprofiler::{Item, Service};

use super::sdk::{self, Record, Sdk, Status};
use crate::text::list;

/// Eight cards of eight partitions, twice over.
pub const MAX_GPUS: usize = 128;
const VERSION: u32 = 1;
const BYTES: usize = 312;
const GPU: u32 = 2;
// Offsets in `rocprofiler_agent_v0_t`.
const ID: usize = 8;
const TYPE: usize = 16;
const PRODUCT: usize = 264;
const VISIBILITY: usize = 292;

/// Those that the program can see.
pub struct Gpus {
    ids: [u64; MAX_GPUS],
    count: usize,
}

impl Gpus {
    pub fn ids(&self) -> &[u64] {
        self.ids.get(..self.count).unwrap_or_default()
    }
}

/// Sends each agent.
pub fn describe(sdk: &Sdk) -> Gpus {
    let mut gpus = Gpus { ids: [0; MAX_GPUS], count: 0 };
    // SAFETY: the callback gets `gpus`, before the call returns.
    let status =
        unsafe { (sdk.query_available_agents)(VERSION, take, BYTES, (&raw mut gpus).cast()) };
    super::report(Service::Tracing, sdk::check(status));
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
        for agent in list(agents, count).iter().map(|it| Record::at(*it)) {
            super::send(Item::Agent, agent.0, agent.text(PRODUCT));
            let is_usable = agent.word(TYPE) as u32 == GPU && agent.word(VISIBILITY) & 1 == 1;
            if let Some(id) = gpus.ids.get_mut(gpus.count).filter(|_| is_usable) {
                (*id, gpus.count) = (agent.word(ID), gpus.count + 1);
            }
        }
    }
    0
}
