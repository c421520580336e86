//! Kymo's callbacks, on the subscription of a tool that is idle and has not unsubscribed.
//!
//! CUPTI has one subscription, and torch.profiler keeps it for good. Its callback is wrapped, so
//! Kymo can enable its own events there, and keep from the tool those that it has not asked for.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::calls::MAX_CALLBACK_ID;
use super::library::Cupti;

/// Kymo's events are in the first few domains.
const DOMAINS: usize = 4;

/// Who gets an event.
#[derive(Clone, Copy, PartialEq)]
pub enum Receiver {
    Tool = 0,
    Kymo = 1,
    Both = 2,
}

/// A [`Receiver`] by domain and id.
static RECEIVERS: [[AtomicU8; MAX_CALLBACK_ID as usize]; DOMAINS] =
    [const { [const { AtomicU8::new(Receiver::Tool as u8) }; _] }; _];
/// The tool's handle while it is borrowed, and else zero.
static HANDLE: AtomicUsize = AtomicUsize::new(0);

fn slot(domain: u32, id: u32) -> Option<&'static AtomicU8> {
    RECEIVERS.get(domain as usize)?.get(id as usize)
}

/// Who is to get an event that has come to the tool's subscription.
pub fn receiver(domain: u32, id: u32) -> Receiver {
    let number = slot(domain, id).map(|slot| slot.load(Relaxed));
    let found = [Receiver::Kymo, Receiver::Both]
        .into_iter()
        .find(|one| Some(*one as u8) == number);
    found.unwrap_or(Receiver::Tool)
}

/// Enables an event for Kymo.
///
/// # Safety
/// `handle` is the tool's subscription, which lasts until [`give_back`].
pub unsafe fn enable(cupti: &Cupti, handle: usize, domain: u32, id: u32) {
    let Some(slot) = slot(domain, id) else {
        return;
    };
    let mut is_enabled = 0;
    HANDLE.store(handle, Relaxed);
    // SAFETY: the caller's promise, and the state goes to a local.
    unsafe {
        if (cupti.get_callback_state)(&mut is_enabled, handle, domain, id) == 0 {
            let receiver = if is_enabled != 0 {
                Receiver::Both
            } else {
                Receiver::Kymo
            };
            slot.store(receiver as u8, Relaxed);
            (cupti.enable_callback)(1, handle, domain, id);
        }
    }
}

/// Leaves the subscription as the tool had it, if it is borrowed.
pub fn give_back(cupti: &Cupti) {
    let handle @ 1.. = HANDLE.swap(0, Relaxed) else {
        return;
    };
    for (domain, slots) in (0..).zip(&RECEIVERS) {
        for (id, slot) in (0..).zip(slots) {
            if slot.load(Relaxed) == Receiver::Kymo as u8 {
                // SAFETY: the handle is still valid, by the promise that was made to `enable`.
                unsafe { (cupti.enable_callback)(0, handle, domain, id) };
            }
            slot.store(Receiver::Tool as u8, Relaxed);
        }
    }
}
