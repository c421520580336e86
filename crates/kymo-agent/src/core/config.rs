//! What the agent learns once, at load: where the recorder is and what this program is called.
//!
//! It is copied, because programs clear their environment and overwrite their arguments.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};
use core::ops::Range;

use kymo_abi::config::RECORDER_VARIABLE;
use kymo_abi::handshake::{INJECTION_VARIABLES, RANK_VARIABLES};

use crate::core::command::Command;
use crate::core::text::{Text, entries, split_at_last, value_of};
use crate::core::{executable, sys};

const MAX_RECORDER_ENTRY: usize = 4096;
const MAX_PATH: usize = 4096;
const MAX_RANK_ENTRY: usize = 128;
const MAX_ARGUMENTS: usize = kymo_abi::handshake::MAX_ARGUMENT_BYTES;
/// Room for all of those at their longest.
const TEXT_BYTES: usize = 32 << 10;

/// The texts lie one after another, as each page that a process touches adds to its start.
#[repr(C)]
pub struct Config {
    pub settings: Settings,
    /// In nanoseconds, if the agent is to sample.
    pub timer_period: Option<i64>,
    /// Whether any of `RANK_VARIABLES` is set.
    pub may_be_rank: bool,

    // Where each text lies in `texts`. A zero byte follows each entry.
    recorder_entry: Range<usize>,
    injection_entries: [Range<usize>; INJECTION_VARIABLES.len()],
    identity: Range<usize>,
    texts: Text<TEXT_BYTES>,
}

/// What the recorder wants of the agent.
pub type Settings = kymo_abi::config::AgentConfig<&'static [u8]>;

#[inline(always)]
pub fn settings() -> &'static Settings {
    &get().settings
}

impl Config {
    fn text(&self, place: &Range<usize>) -> &[u8] {
        self.texts.as_bytes().get(place.clone()).unwrap_or_default()
    }

    /// Appends the parts as one text with a zero byte after it, and returns where it lies.
    fn add_entry(&mut self, parts: &[&[u8]]) -> Range<usize> {
        let start = self.texts.as_bytes().len();
        for part in parts {
            self.texts.push(part);
        }
        let end = self.texts.as_bytes().len();
        self.texts.push(&[0]);
        start..end
    }

    /// `NAME=value`, as it stood in the environment. A zero byte follows it.
    pub fn recorder_entry(&self) -> &[u8] {
        self.text(&self.recorder_entry)
    }

    /// `NAME=value` for each of `INJECTION_VARIABLES`. A zero byte follows each.
    pub fn injection_entries(&self) -> [&[u8]; INJECTION_VARIABLES.len()] {
        self.injection_entries
            .each_ref()
            .map(|place| self.text(place))
    }

    /// The payload of `Step::Hello`.
    pub fn identity(&self) -> &[u8] {
        self.text(&self.identity)
    }

    /// Whether `kymo run` started this process or an ancestor.
    pub fn is_launched(&self) -> bool {
        self.settings.socket.is_some()
    }

    /// Whether every module is offered, and not only those that carry a plan.
    pub fn traces_functions(&self) -> bool {
        !self.is_launched() || self.settings.functions
    }

    /// A zero byte follows it.
    pub fn agent_path(&self) -> &[u8] {
        let ([entry, ..], [name, ..]) = (self.injection_entries(), INJECTION_VARIABLES);
        value_of(entry, name).unwrap_or_default()
    }
}

struct WrittenAtLoad(UnsafeCell<Config>);

// SAFETY: only `load` writes it, before any other code of the agent reads it.
unsafe impl Sync for WrittenAtLoad {}

static CONFIG: WrittenAtLoad = WrittenAtLoad(UnsafeCell::new(Config {
    timer_period: None,
    may_be_rank: false,
    settings: Settings::EMPTY,
    recorder_entry: 0..0,
    injection_entries: [const { 0..0 }; INJECTION_VARIABLES.len()],
    identity: 0..0,
    texts: Text::EMPTY,
}));

pub fn get() -> &'static Config {
    // SAFETY: see `WrittenAtLoad`.
    unsafe { &*CONFIG.0.get() }
}

/// Without a `command`, it is read from `/proc`.
///
/// # Safety
/// Call it once, from the constructor, with a valid environment.
pub unsafe fn load(environment: *const *const c_char, command: Option<Command>) {
    // SAFETY: nothing else refers to the configuration yet.
    let config = unsafe { &mut *CONFIG.0.get() };
    let mut recorder_entry = None;
    let mut rank_entries = [None; RANK_VARIABLES.len()];
    // SAFETY: the caller's promise.
    for entry in unsafe { entries(environment) } {
        let Some(name) = entry.split(|byte| *byte == b'=').next() else {
            continue;
        };
        if name == RECORDER_VARIABLE.as_bytes() && entry.len() < MAX_RECORDER_ENTRY {
            recorder_entry.get_or_insert(entry);
        }
        for (found, variable) in rank_entries.iter_mut().zip(RANK_VARIABLES) {
            if name == variable.as_bytes() {
                found.get_or_insert(entry);
            }
        }
    }

    config.may_be_rank = rank_entries.iter().any(Option::is_some);
    config.recorder_entry = config.add_entry(&[recorder_entry.unwrap_or_default()]);
    // SAFETY: the entry lies in a static, and is never written again.
    let entry = unsafe { &*core::ptr::from_ref(config.recorder_entry()) };
    config.settings = Settings::parse(value_of(entry, RECORDER_VARIABLE).unwrap_or_default());
    config.timer_period = config.settings.timer_period_ns.map(|period| period as i64);
    // Under `ANY_PLATFORM_SUFFIX` the loader has found a link, whose name goes on after the file's.
    let loaded_as = own_path();
    let before_suffix = split_at_last(loaded_as, b".").map(|(before, _)| before);
    let path = before_suffix
        .filter(|path| path.ends_with(b".so"))
        .unwrap_or(loaded_as);
    config.injection_entries =
        INJECTION_VARIABLES.map(|name| config.add_entry(&[name.as_bytes(), b"=", path]));

    let (start, texts) = (config.texts.as_bytes().len(), &mut config.texts);
    let executed = command.and_then(|command| command.executed_file());
    texts.append_with(MAX_PATH, |room| executable::read_path(executed, room));
    texts.push(&[0]);
    for entry in rank_entries.into_iter().flatten() {
        texts.push_field(entry, MAX_RANK_ENTRY);
    }
    texts.push(&[0]);
    texts.append_with(MAX_ARGUMENTS, |room| match command {
        Some(command) => Ok(command.copy_arguments(room)),
        None => sys::read_file(c"/proc/self/cmdline", room),
    });
    config.identity = start..texts.as_bytes().len();
}

fn own_path() -> &'static [u8] {
    // SAFETY: a zeroed `Dl_info` is valid, and the loader keeps the name while we are loaded.
    unsafe {
        let mut info: libc::Dl_info = core::mem::zeroed();
        libc::dladdr((&raw const CONFIG).cast(), &mut info);
        if info.dli_fname.is_null() {
            &[]
        } else {
            CStr::from_ptr(info.dli_fname).to_bytes()
        }
    }
}
