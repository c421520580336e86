//! Decides which launches of which kernels get hardware counters. The recorder is asked about each
//! kernel's name once.

use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use kymo_abi::gpu::GpuNotice;
use kymo_abi::handshake::{KernelAnswer, KernelQuery};

use crate::core::connection::Connection;
use crate::core::lazy_table::LazyTable;
use crate::core::text::{mix, split_at_last};
use crate::core::{config, link, text, thread};

const MAX_KERNELS: usize = 1 << 16;
const MAX_PROBES: usize = 64;
const MAX_NAME: usize = 16 << 10;
const UNJUDGED: u8 = 0;
const WANTED: u8 = 1;
const UNWANTED: u8 = 2;

/// What is known of one kernel, in a slot of the table of all.
pub struct Kernel {
    /// What identifies the kernel, or zero in a free slot.
    key: AtomicU64,
    /// For a vendor that names a kernel only when it is loaded: the address of that name.
    pub name: AtomicU64,
    verdict: AtomicU8,
    launches: AtomicU64,
}

// SAFETY: a kernel holds only atomic integers, and all zero is a free slot that is `UNJUDGED`.
static KERNELS: LazyTable<[Kernel; MAX_KERNELS]> = unsafe { LazyTable::new() };

fn ranges() -> &'static [u8] {
    config::settings().counted_launches.unwrap_or_default()
}

pub fn is_on() -> bool {
    config::settings().kernel_names || config::settings().kernel_launches
}

impl Kernel {
    /// The kernel with this id, which gets a slot if it is new. `None` if there are too many.
    pub fn numbered(id: u64) -> Option<&'static Self> {
        let key = mix(1, id).max(1);
        for step in 0..MAX_PROBES {
            let index = ((key >> 40) as usize + step) % MAX_KERNELS;
            let Some(kernel) = KERNELS.get().and_then(|all| all.get(index)) else {
                break;
            };
            if kernel.key.load(Relaxed) == 0 {
                let _ = kernel.key.compare_exchange(0, key, Relaxed, Relaxed);
            }
            if kernel.key.load(Relaxed) == key {
                return Some(kernel);
            }
        }
        report_unjudged();
        None
    }

    pub fn named(name: &[u8]) -> Option<&'static Self> {
        let (words, rest) = name.as_chunks();
        let words = words.iter().map(|word| u64::from_le_bytes(*word));
        Self::numbered(
            words
                .chain(rest.iter().map(|byte| u64::from(*byte)))
                .fold(0, mix),
        )
    }

    /// Says whether this next launch is counted.
    pub fn launch(&self, name: &[u8]) -> bool {
        if self.verdict.load(Relaxed) == UNJUDGED {
            let is_wanted = !config::settings().kernel_names
                || ask(name).unwrap_or_else(|| {
                    report_unjudged();
                    false
                });
            self.verdict
                .store(if is_wanted { WANTED } else { UNWANTED }, Relaxed);
        }
        if self.verdict.load(Relaxed) != WANTED {
            return false;
        }
        let launch = self.launches.fetch_add(1, Relaxed) + 1;
        if !ranges().is_empty() && chosen_launches().all(|range| *range.end() < launch) {
            self.verdict.store(UNWANTED, Relaxed);
        }
        ranges().is_empty() || chosen_launches().any(|range| range.contains(&launch))
    }
}

/// Tells the user, once, that some kernels are not counted as the filter could not be applied.
fn report_unjudged() {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    if !IS_TOLD.swap(true, Relaxed) {
        thread::notify(GpuNotice::UnjudgedKernels, 0);
    }
}

fn chosen_launches() -> impl Iterator<Item = RangeInclusive<u64>> {
    ranges().split(|byte| *byte == b',').filter_map(|range| {
        let (first, last) = split_at_last(range, b"-")?;
        Some(text::parse_number(first)? as u64..=text::parse_number(last)? as u64)
    })
}

/// Asks the recorder whether the user's patterns choose the kernel with this name.
fn ask(name: &[u8]) -> Option<bool> {
    let connection = Connection::open().ok()?;
    let name = name.get(..MAX_NAME).unwrap_or(name);
    connection.send_with(&KernelQuery {}, name, None).ok()?;
    let (frame, _) = connection.receive(&link::header()?.heartbeat).ok()?;
    Some(frame.body::<KernelAnswer>()?.is_counted != 0)
}
