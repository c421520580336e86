//! Has rocprofiler-sdk sample the instructions that each AMD GPU runs.

use core::ffi::c_void;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::sdk::{self, PcMode, Sdk, Status, check};
use crate::core::text::split_at_last;
use crate::core::{config, text};

const STOCHASTIC: u32 = 1;
const MICROSECONDS: u32 = 3;
const POWER_OF_TWO: u64 = 1;
/// About two thousand samples a second, on either unit.
const DEFAULT_MICROSECONDS: u64 = 512;
const DEFAULT_CYCLES: u64 = 1 << 20;

static IS_ON: AtomicBool = AtomicBool::new(false);

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// The search among the ways of sampling that a GPU offers.
struct Search {
    /// The method that is wanted, or zero for the best.
    method: u32,
    found: Option<PcMode>,
}

/// A GPU that refuses leaves the others to be sampled.
pub fn configure(sdk: &Sdk, context: u64, gpus: &[u64]) -> Result<(), Status> {
    let setting = config::settings().pc_sampling.and_then(|setting| {
        let (method, interval) = split_at_last(setting, b",")?;
        Some((
            text::parse_number(method)? as u32,
            text::parse_number(interval)? as u64,
        ))
    });
    let Some((method, interval)) = setting else {
        return Ok(());
    };
    let buffer = super::buffers::create(sdk, context, true)?;
    let sample = |gpu: &u64| {
        let mut search = Search {
            method,
            found: None,
        };
        // SAFETY: the callback gets `search`, before the call returns.
        check(unsafe {
            (sdk.query_pc_sampling_agent_configurations)(*gpu, choose, (&raw mut search).cast())
        })?;
        let mode = search.found.ok_or(sdk::NOT_AVAILABLE)?;
        let interval = nearest_interval(mode, interval);
        // SAFETY: these are numbers.
        check(unsafe {
            (sdk.configure_pc_sampling_service)(
                context,
                *gpu,
                mode.method,
                mode.unit,
                interval,
                buffer,
                0,
            )
        })?;
        IS_ON.store(true, Relaxed);
        Ok(())
    };
    gpus.iter().map(sample).fold(Ok(()), Result::and)
}

fn nearest_interval(mode: PcMode, wanted: u64) -> u64 {
    let default = if mode.unit == MICROSECONDS {
        DEFAULT_MICROSECONDS
    } else {
        DEFAULT_CYCLES
    };
    let wanted = if wanted == 0 { default } else { wanted };
    let whole = wanted
        .checked_next_power_of_two()
        .filter(|_| mode.flags & POWER_OF_TWO != 0);
    whole.unwrap_or(wanted).min(mode.max).max(mode.min)
}

unsafe extern "C" fn choose(modes: *const PcMode, count: usize, search: *mut c_void) -> Status {
    // SAFETY: the SDK passes that many, each of the size that it states, and what `configure` gave
    // it.
    unsafe {
        let search = &mut *search.cast::<Search>();
        search.found = None;
        if count == 0 || modes.is_null() {
            return 0;
        }
        let size = (*modes).size as usize;
        if size < size_of::<PcMode>() {
            return 0;
        }
        let offered = (0..count).map(|index| modes.byte_add(index * size).read());
        let suitable = offered.filter(|mode| search.method == 0 || mode.method == search.method);
        search.found = suitable.max_by_key(|mode| mode.method == STOCHASTIC);
    }
    0
}
