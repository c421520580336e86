//! Finds the path of the running program's file.
//!
//! `/proc/self/exe` has it, but the first use of a process's folder in `/proc` takes the kernel
//! about 20 µs, a twentieth of a short process's life. The path that was passed to `exec` usually
//! leads to the same file.

use core::ffi::CStr;

use crate::core::sys;
use crate::core::text::Text;

/// A longer path, or a longer chain of links, is left to `/proc`.
type Path = Text<256>;
const MAX_LINKS: usize = 4;

/// Writes an absolute path whose last part is the file's own name, and returns its length.
/// `executed` is the path that was passed to `exec`, if the kernel ran that very file.
pub fn read_path(executed: Option<&[u8]>, buffer: &mut [u8]) -> sys::Result {
    if let Some(path) = executed.and_then(follow_links)
        && let Some(target) = buffer.get_mut(..path.as_bytes().len())
    {
        target.copy_from_slice(path.as_bytes());
        return Ok(target.len());
    }
    sys::read_link(c"/proc/self/exe", buffer).map(<[u8]>::len)
}

fn follow_links(executed: &[u8]) -> Option<Path> {
    let mut buffer = [0; 256];
    let mut path = Path::EMPTY;
    if !executed.starts_with(b"/") {
        path.try_push(sys::working_folder(&mut buffer).ok()?).ok()?;
        path.try_push(b"/").ok()?;
    }
    path.try_push(executed).ok()?;
    for _ in 0..MAX_LINKS {
        // SAFETY: a text ends with a zero byte.
        let target = match sys::read_link(unsafe { CStr::from_ptr(path.as_ptr()) }, &mut buffer) {
            Ok(target) => target,
            Err(error) => return (error == libc::EINVAL).then_some(path),
        };
        let mut next = Path::EMPTY;
        if !target.starts_with(b"/") {
            let last_slash = path.as_bytes().iter().rposition(|byte| *byte == b'/')?;
            next.try_push(path.as_bytes().get(..=last_slash)?).ok()?;
        }
        next.try_push(target).ok()?;
        path = next;
    }
    None
}
