//! Why the calls or the garbage collections of a Python interpreter cannot be recorded.

use core::ffi::c_void;

/// What the agent has found lacking. The number goes to the recorder with its notice.
#[derive(Clone, Copy)]
pub enum Unsupported {
    /// The places of the interpreter's fields are not known for its version.
    UnknownLayout = 1,
    /// The interpreter does not export a function or a variable that the agent needs.
    MissingSymbol,
    /// The table of built-in modules lacks one that the agent needs, such as `posix`.
    MissingModule,
    /// Other tools have taken all the slots that code objects have for them.
    NoCodeSlot,
    /// A call of the interpreter has failed, and may have left an exception.
    CallFailed,
}

/// Checks the result of a call of the C API, which is null if the call has failed.
pub fn checked(result: *mut c_void) -> Result<*mut c_void, Unsupported> {
    if result.is_null() {
        Err(Unsupported::CallFailed)
    } else {
        Ok(result)
    }
}
