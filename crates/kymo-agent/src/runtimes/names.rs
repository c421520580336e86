//! Sends the names of regions to the recorder. A name is sent once, and gets a numbered *slot* by
//! which records refer to it. Each thread's ring has its own slots, so no thread waits for another.

use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::message::AgentMessage;
use kymo_abi::record::RecordKind;
use kymo_abi::runtime::{FIRST_SLOT, Library, NAME_SLOTS};

use crate::core::ring::NameKeys;
use crate::core::text::{Text, bytes, hash, mix};
use crate::core::thread_state::this_thread;
use crate::core::{config, process, sys, thread};
use crate::loader::modules;

const MAX_TEXT: usize = 1024;
/// How many slots a name can have. If all are taken, one is replaced at random.
const WAYS: u32 = 4;

/// The name of a region, in pieces that need not be copied unless it has to be sent.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    library: Library,
    /// The pieces of the text, which are joined.
    pieces: &'a [&'a [u8]],
    /// The address of code whose source it mentions, or zero.
    code: usize,
    key: u64,
}

impl<'a> Name<'a> {
    #[inline(always)]
    pub fn new(library: Library, pieces: &'a [&'a [u8]]) -> Self {
        Self::with_key(
            library,
            pieces,
            pieces
                .iter()
                .fold(library.number() << 56, |seed, piece| hash(seed, piece)),
        )
    }

    /// `key` is a hash that no other name has.
    #[inline(always)]
    pub fn with_key(library: Library, pieces: &'a [&'a [u8]], key: u64) -> Self {
        Self {
            library,
            pieces,
            code: 0,
            key,
        }
    }

    /// This name, with the source line of `code` added to it.
    #[inline(always)]
    pub fn at(self, code: usize) -> Self {
        Self {
            code,
            key: mix(self.key, code as u64),
            ..self
        }
    }

    /// Writes a record that refers to this name, and first sends the name if it has no slot.
    #[inline(always)]
    pub fn record(self, kind: RecordKind, value: u64, ticks: u64) {
        // SAFETY: the code is running or about to run, and the path is sent at once.
        let source = || unsafe { locate(self.code) };
        if let Some(slot) = self.slot().or_else(|| self.define(source)) {
            thread::record(kind.site(FIRST_SLOT + slot), value, ticks);
        }
    }

    /// The slot that the name has in the calling thread's ring.
    #[inline(always)]
    pub fn slot(&self) -> Option<u32> {
        let writer = this_thread()
            .fast
            .get()
            .filter(|writer| !writer.is_barred.load(Relaxed))?;
        self.find(writer.names.get()?, self.key | 1)
    }

    /// The first of its possible slots that holds `wanted`.
    #[inline(always)]
    fn find(&self, keys: &NameKeys, wanted: u64) -> Option<u32> {
        let mut slots = (0..WAYS).map(|way| ((self.key >> 32) as u32 ^ way) % NAME_SLOTS);
        slots.find(|slot| {
            keys.get(*slot as usize)
                .is_some_and(|key| key.get() == wanted)
        })
    }

    /// Sends the name, and returns the slot that it gets. `source` has a file's path, and a place
    /// in that.
    #[cold]
    #[inline(never)]
    pub fn define<'b>(&self, source: impl FnOnce() -> (&'b [u8], u64)) -> Option<u32> {
        let own = this_thread();
        if own.paused.get() != 0
            || process::has_stopped()
            || own.fast.get().is_some_and(|writer| writer.drops_at_once())
        {
            return None;
        }
        let mut text = Text::<MAX_TEXT>::EMPTY;
        let mut defined = None;
        text.push_name(self.pieces);
        thread::inside_agent(|thread| {
            let Some((process, writer)) = thread.announce() else {
                return;
            };
            let map = || {
                let place = sys::map_private(0, size_of::<NameKeys>()).ok()?;
                // SAFETY: the mapping is new, zeroed and never unmapped.
                Some(unsafe { &*(place as *const NameKeys) })
            };
            let Some(keys) = writer.names.get().or_else(map) else {
                return;
            };
            writer.names.set(Some(keys));
            let evicted =
                ((self.key >> 32) as u32 ^ ((kymo_abi::ticks() >> 8) as u32 % WAYS)) % NAME_SLOTS;
            let slot = self.find(keys, 0).unwrap_or(evicted);
            let (path, address) = source();
            let head =
                [u64::from(slot) | self.library.number() << 32, address].map(u64::to_le_bytes);
            let parts = [head.as_flattened(), text.as_bytes(), &[0], path];
            if writer.message(process, kymo_abi::runtime::NameDefinition::ID, &parts)
                && let Some(key) = keys.get(slot as usize)
            {
                key.set(self.key | 1);
                defined = Some(slot);
            }
        });
        defined
    }
}

/// The path of the module that holds `code`, and the address there.
///
/// # Safety
/// The module that holds `code` stays loaded while the path is used.
unsafe fn locate(code: usize) -> (&'static [u8], u64) {
    let mut found = (&[][..], 0);
    if code != 0 {
        modules::for_each(|info| {
            let holds = modules::extent(info).contains(&code);
            if holds {
                // SAFETY: the loader keeps the name while the module's code runs.
                let own = unsafe { bytes(info.dlpi_name) };
                let program = config::get()
                    .identity()
                    .split(|byte| *byte == 0)
                    .next()
                    .unwrap_or_default();
                found = (
                    if own.is_empty() { program } else { own },
                    code as u64 - info.dlpi_addr,
                );
            }
            !holds
        });
    }
    found
}
