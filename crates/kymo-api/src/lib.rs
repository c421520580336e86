//! Named regions and marks for Kymo's timeline, and progress points. Without Kymo, they do nothing.
//!
//! ```
//! for _ in 0..3 {
//!     let _step = kymo_api::region("step");
//!     kymo_api::mark("halfway");
//! }
//! ```

use std::marker::PhantomData;

type Named = unsafe extern "C" fn(*const u8, usize);

/// The functions of Kymo's agent.
struct Agent {
    begin: Named,
    end: extern "C" fn(),
    mark: Named,
    progress: Named,
    arrive: Named,
    depart: Named,
}

/// It ends when it is dropped. The regions of a thread nest, so do not hold one across an `await`.
#[must_use = "a region ends when it is dropped"]
pub struct Region(PhantomData<*const ()>);

/// Begins a region on this thread.
#[inline]
pub fn region(name: &str) -> Region {
    tell(name, |agent| agent.begin);
    Region(PhantomData)
}

/// Notes an instant.
#[inline]
pub fn mark(name: &str) {
    tell(name, |agent| agent.mark);
}

/// For `kymo causal`: one piece of work is done.
#[inline]
pub fn progress(name: &str) {
    tell(name, |agent| agent.progress);
}

/// For `kymo causal`: a request has come, whose latency matters.
#[inline]
pub fn arrive(name: &str) {
    tell(name, |agent| agent.arrive);
}

/// One request of that name has been served, on any thread.
#[inline]
pub fn depart(name: &str) {
    tell(name, |agent| agent.depart);
}

#[inline]
fn tell(name: &str, function: impl FnOnce(&Agent) -> Named) {
    if let Some(function) = agent().map(function) {
        // SAFETY: it reads that many bytes, and only during the call.
        unsafe { function(name.as_ptr(), name.len()) }
    }
}

impl Drop for Region {
    #[inline]
    fn drop(&mut self) {
        if let Some(agent) = agent() {
            (agent.end)();
        }
    }
}

#[inline]
fn agent() -> Option<&'static Agent> {
    static AGENT: std::sync::OnceLock<Option<Agent>> = std::sync::OnceLock::new();
    AGENT.get_or_init(find).as_ref()
}

#[cfg(target_os = "linux")]
fn find() -> Option<Agent> {
    use std::ffi::{CStr, c_char, c_void};
    use std::mem::transmute;

    unsafe extern "C" {
        fn dlsym(handle: *mut c_void, name: *const c_char) -> Option<extern "C" fn()>;
    }
    // SAFETY: a null handle searches the whole program, and these are the types that the agent keeps.
    unsafe {
        let function = |name: &CStr| dlsym(std::ptr::null_mut(), name.as_ptr());
        let named = |name| function(name).map(|found| transmute::<extern "C" fn(), Named>(found));
        Some(Agent {
            begin: named(c"kymo_agent_begin")?,
            end: function(c"kymo_agent_end")?,
            mark: named(c"kymo_agent_mark")?,
            progress: named(c"kymo_agent_progress")?,
            arrive: named(c"kymo_agent_arrive")?,
            depart: named(c"kymo_agent_depart")?,
        })
    }
}

#[cfg(not(target_os = "linux"))]
fn find() -> Option<Agent> {
    None
}
