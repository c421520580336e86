//! Named regions and marks for Kymo's timeline. Without Kymo, they do nothing.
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
}

/// It ends when it is dropped. The regions of a thread nest, so do not hold one across an `await`.
#[must_use = "a region ends when it is dropped"]
pub struct Region(PhantomData<*const ()>);

/// Begins a region on this thread.
#[inline]
pub fn region(name: &str) -> Region {
    if let Some(agent) = agent() {
        // SAFETY: it reads that many bytes, and only during the call.
        unsafe { (agent.begin)(name.as_ptr(), name.len()) }
    }
    Region(PhantomData)
}

/// Notes an instant.
#[inline]
pub fn mark(name: &str) {
    if let Some(agent) = agent() {
        // SAFETY: it reads that many bytes, and only during the call.
        unsafe { (agent.mark)(name.as_ptr(), name.len()) }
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
        let named = |name| function(name).map(|it| transmute::<extern "C" fn(), Named>(it));
        Some(Agent {
            begin: named(c"kymo_agent_begin")?,
            end: function(c"kymo_agent_end")?,
            mark: named(c"kymo_agent_mark")?,
        })
    }
}

#[cfg(not(target_os = "linux"))]
fn find() -> Option<Agent> {
    None
}
