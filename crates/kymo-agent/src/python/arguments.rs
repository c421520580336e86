//! The arguments of a Python call. Only plain values are read, as `repr` would run the program's
//! code.

use kymo_abi::runtime::{Annotation, ValueKind};

use super::api::{Api, Object, class_name, field};
use crate::core::{config, thread};

const MAX_ARGUMENTS: i32 = 16;
const MAX_TEXT: usize = 96;
/// The offset of `ob_ref` in a cell.
const CELL_VALUE: u64 = 16;

/// Sends the arguments of a call, if the user has asked for them.
///
/// # Safety
/// The thread holds the GIL, and `frame` gives one that has just begun to run `code`.
#[inline(always)]
pub unsafe fn send(api: &Api, code: Object, frame: impl FnOnce() -> Option<Object>) {
    if config::settings().python_arguments
        && let Some(frame) = frame()
    {
        // SAFETY: the caller's promise.
        unsafe { api.quietly(|| send_all(api, code, frame)) };
    }
}

#[cold]
unsafe fn send_all(api: &Api, code: Object, frame: Object) {
    let layout = &api.layout;
    // SAFETY: the caller's promise. The frame has a variable for each argument, and the code its
    // name.
    unsafe {
        // `co_kwonlyargcount` lies two fields after `co_argcount`.
        let positional: i32 = field(code, layout.code_arguments());
        let keyword_only: i32 = field(code, layout.code_arguments() + 8);
        let count = positional + keyword_only;
        for index in 0..count.min(MAX_ARGUMENTS) {
            let name = (api.tuple_item)(field(code, layout.code_variables()), index as isize);
            // 3.14 tags its references.
            let stored = field::<usize>(frame, layout.frame_locals() + 8 * index as u64) & !7;
            let mut object = stored as Object;
            if !object.is_null() && api.type_of(object) == api.cell_type {
                object = api.member::<Object>(object, CELL_VALUE).read();
            }
            if object.is_null() {
                continue;
            }
            let name = shorten(api.text(name));
            let head = |kind: ValueKind, value: u64| Annotation {
                kind: kind as u32,
                is_call_argument: 1,
                value,
            };
            match describe(api, object) {
                Value::Number(kind, bits) => thread::send(&head(kind, bits), &[name, &[0]]),
                Value::Text(text) => {
                    thread::send(&head(ValueKind::Text, 0), &[name, &[0], shorten(text)])
                }
                Value::Class(class) => thread::send(
                    &head(ValueKind::Text, 0),
                    &[name, &[0], b"<", shorten(class), b">"],
                ),
            };
        }
    }
}

/// The start of a long text, cut between two characters.
fn shorten(text: &[u8]) -> &[u8] {
    let end = (0..=MAX_TEXT).rfind(|end| text.get(*end).is_none_or(|byte| byte & 0xc0 != 0x80));
    text.get(..end.unwrap_or(0)).unwrap_or(text)
}

/// What is shown of an argument.
enum Value<'a> {
    /// A number of this kind, as its bits.
    Number(ValueKind, u64),
    Text(&'a [u8]),
    /// Only the name of the argument's class.
    Class(&'a [u8]),
}

/// # Safety
/// `object` is alive for `'a`, and the call is inside [`Api::quietly`].
unsafe fn describe<'a>(api: &Api, object: Object) -> Value<'a> {
    // SAFETY: the caller's promise, and each function gets an object of its exact type.
    unsafe {
        let class = api.type_of(object);
        if class == api.integer_type {
            let mut overflow = 0;
            let number = (api.integer)(object, &mut overflow);
            if overflow == 0 {
                return Value::Number(ValueKind::Signed, number as u64);
            }
        }
        if class == api.real_type {
            Value::Number(ValueKind::Real, (api.real)(object).to_bits())
        } else if class == api.text_type {
            Value::Text(api.text(object))
        } else if object == api.truth {
            Value::Text(b"True")
        } else if class == api.bool_type {
            Value::Text(b"False")
        } else if object == api.none {
            Value::Text(b"None")
        } else {
            Value::Class(class_name(&api.layout, object))
        }
    }
}
