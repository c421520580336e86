//! CUPTI serves one tool. When the program starts a profiler of its own, that one gets it.

use core::ffi::CStr;

use super::library;
use crate::arch::observe_then_forward;

const NOT_INITIALIZED: u32 = 15;

extern "C" fn missing() -> u32 {
    NOT_INITIALIZED
}

/// The library may be loaded locally, where the loader's search for the next definition misses it.
fn give_way(name: &CStr) -> usize {
    super::give_up();
    // SAFETY: only its address is used.
    let real = library::find()
        .and_then(|library| unsafe { crate::libraries::function::<usize>(library, name) });
    real.unwrap_or(missing as *const () as usize)
}

macro_rules! rivals {
    ($($name:ident = $symbol:literal,)*) => {$(
        #[allow(non_snake_case)]
        mod $name {
            extern "C" fn observe() -> usize {
                super::give_way($symbol)
            }
            super::observe_then_forward!($name, observe);
        }
    )*};
}

rivals! {
    cuptiSubscribe = c"cuptiSubscribe",
    cuptiSubscribe_v2 = c"cuptiSubscribe_v2",
    cuptiActivityRegisterCallbacks = c"cuptiActivityRegisterCallbacks",
    cuptiActivityRegisterTimestampCallback = c"cuptiActivityRegisterTimestampCallback",
}
