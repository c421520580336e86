//! What the agent learns once, at load: where the recorder is and what this program is called.
//!
//! It is copied, because programs clear their environment and overwrite their arguments.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};

use kymo_abi::handshake::{INJECTION_VARIABLES, RANK_VARIABLES, RECORDER_VARIABLE, field, wish};

use crate::sys::{self, syscall};
use crate::text::Text;

pub struct Config {
    /// `NAME=value`, as it stood in the environment.
    pub recorder_entry: Text<4096>,
    /// `NAME=value` for each of `INJECTION_VARIABLES`.
    pub injection_entries: [Text<4200>; INJECTION_VARIABLES.len()],
    /// The payload of `Step::Hello`.
    pub identity: Text<16384>,
    /// In nanoseconds, if the agent is to sample.
    pub timer_period: Option<i64>,
    /// A bit for each capital letter that is a wish.
    wishes: u32,
}

const fn wish_bit(letter: u8) -> u32 {
    1 << (letter % 32)
}

impl Config {
    /// For one of the places in `field`.
    pub fn field(&self, index: usize) -> Option<&[u8]> {
        value_of(self.recorder_entry.as_bytes(), RECORDER_VARIABLE)?
            .split(|byte| *byte == b':')
            .nth(index)
    }

    pub fn number(&self, index: usize) -> Option<usize> {
        str::from_utf8(self.field(index)?).ok()?.parse().ok()
    }

    /// For one of the letters in `wish`.
    #[inline(always)]
    pub fn wants(&self, letter: u8) -> bool {
        self.wishes & wish_bit(letter) != 0
    }

    /// Whether `kymo run` started this process or an ancestor.
    pub fn is_launched(&self) -> bool {
        self.field(field::SOCKET).is_some()
    }

    /// Whether every module is offered, and not only those that carry a plan.
    pub fn traces_functions(&self) -> bool {
        !self.is_launched() || self.wants(wish::FUNCTIONS)
    }

    pub fn agent_path(&self) -> &[u8] {
        let ([entry, ..], [name, ..]) = (&self.injection_entries, INJECTION_VARIABLES);
        value_of(entry.as_bytes(), name).unwrap_or_default()
    }
}

struct WrittenAtLoad(UnsafeCell<Config>);

// SAFETY: only `load` writes it, before any other code of the agent reads it.
unsafe impl Sync for WrittenAtLoad {}

static CONFIG: WrittenAtLoad = WrittenAtLoad(UnsafeCell::new(Config {
    recorder_entry: Text::EMPTY,
    injection_entries: [Text::EMPTY; INJECTION_VARIABLES.len()],
    identity: Text::EMPTY,
    timer_period: None,
    wishes: 0,
}));

/// That of the last recorder to attach, or else of the one that launched the program.
pub fn socket_name() -> Option<&'static [u8]> {
    crate::attach::socket_name().or_else(|| get().field(field::SOCKET))
}

pub fn get() -> &'static Config {
    // SAFETY: see `WrittenAtLoad`.
    unsafe { &*CONFIG.0.get() }
}

/// # Safety
/// Call it once, from the constructor, with a valid environment.
pub unsafe fn load(environment: *const *const c_char) {
    // SAFETY: nothing else refers to the configuration yet.
    let config = unsafe { &mut *CONFIG.0.get() };
    // SAFETY: the caller's promise.
    let mut all = unsafe { entries(environment) };
    let recorder = all.find(|entry| value_of(entry, RECORDER_VARIABLE).is_some());
    config.recorder_entry.push(recorder.unwrap_or_default());
    let period = config.field(0).and_then(|it| {
        str::from_utf8(it).ok()?.trim_start_matches(|it: char| it.is_ascii_uppercase()).parse().ok()
    });
    let letters = config.field(0).unwrap_or_default().iter().filter(|it| it.is_ascii_uppercase());
    config.wishes = letters.fold(0, |all, letter| all | wish_bit(*letter));
    config.timer_period = period.filter(|period| *period > 0);
    for (entry, name) in config.injection_entries.iter_mut().zip(INJECTION_VARIABLES) {
        [name.as_bytes(), b"=", own_path()].into_iter().for_each(|part| _ = entry.push(part));
    }

    config.identity.append_with(4096, |room| {
        // SAFETY: the kernel writes within `room`.
        unsafe { syscall!(SYS_readlink, c"/proc/self/exe".as_ptr(), room.as_mut_ptr(), room.len()) }
    });
    config.identity.push(&[0]);
    for name in RANK_VARIABLES {
        // SAFETY: the caller's promise.
        if let Some(entry) = unsafe { entries(environment) }.find(|it| value_of(it, name).is_some())
        {
            config.identity.push(entry.get(..128).unwrap_or(entry));
            config.identity.push(&[0]);
        }
    }
    config.identity.push(&[0]);
    config.identity.append_with(8192, |room| sys::read_file(c"/proc/self/cmdline", room));
}

fn own_path() -> &'static [u8] {
    // SAFETY: a zeroed `Dl_info` is valid, and the loader keeps the name while we are loaded.
    unsafe {
        let mut info: libc::Dl_info = core::mem::zeroed();
        libc::dladdr((&raw const CONFIG).cast(), &mut info);
        if info.dli_fname.is_null() { &[] } else { CStr::from_ptr(info.dli_fname).to_bytes() }
    }
}

/// The strings of an environment.
///
/// # Safety
/// `environment` is null or a null-terminated array of C strings that outlive `'a`.
pub unsafe fn entries<'a>(mut environment: *const *const c_char) -> impl Iterator<Item = &'a [u8]> {
    core::iter::from_fn(move || {
        // SAFETY: the caller's promise; the walk stops at the terminator.
        unsafe {
            let entry = *environment.as_ref().filter(|entry| !entry.is_null())?;
            environment = environment.add(1);
            Some(CStr::from_ptr(entry).to_bytes())
        }
    })
}

/// The value in `entry`, if it sets the variable `name`.
pub fn value_of<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}
