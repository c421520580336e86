//! The arguments of a Python call. Only plain values are read, as `repr` would run the program's
//! code.

use kymo_abi::runtime::{Annotation, ValueKind};

use super::api::{Api, Object, class_name, field, some};
use crate::core::{config, thread};

const MAX_ARGUMENTS: i32 = 16;
const MAX_TEXT: usize = 96;
/// The offset of `ob_ref` in a cell.
const CELL_VALUE: u64 = 16;

/// # Safety
/// The thread holds the GIL, and `frame` gives one that has just begun to run `code`.
#[inline(always)]
pub unsafe fn tell(api: &Api, code: Object, frame: impl FnOnce() -> Option<Object>) {
    if config::settings().python_arguments {
        // SAFETY: the caller's promise.
        frame().inspect(|frame| unsafe { api.quietly(|| tell_all(api, code, *frame)) });
    }
}

#[cold]
unsafe fn tell_all(api: &Api, code: Object, frame: Object) {
    let layout = &api.layout;
    // SAFETY: the caller's promise. The frame has a variable for each argument, and the code its
    // name.
    unsafe {
        let count = [0, 8]
            .map(|offset| field::<i32>(code, layout.code_arguments() + offset))
            .iter()
            .sum::<i32>();
        for index in 0..count.min(MAX_ARGUMENTS) {
            let name = (api.tuple_item)(field(code, layout.code_variables()), index as isize);
            // 3.14 tags its references.
            let stored = field::<usize>(frame, layout.frame_locals() + 8 * index as u64) & !7;
            let value = some(stored as Object).and_then(|object| {
                some(if api.type_of(object) == api.cell_type {
                    api.member::<Object>(object, CELL_VALUE).read()
                } else {
                    object
                })
            });
            let Some((kind, number, [open, text, close])) =
                value.map(|object| describe(api, object))
            else {
                continue;
            };
            let head = Annotation {
                kind: kind as u32,
                is_call_argument: 1,
                value: number,
            };
            thread::send(
                &head,
                &[shorten(api.text(name)), &[0], open, shorten(text), close],
            );
        }
    }
}

/// The start of a long text, cut between two characters.
fn shorten(text: &[u8]) -> &[u8] {
    let end = (0..=MAX_TEXT).rfind(|end| text.get(*end).is_none_or(|byte| byte & 0xc0 != 0x80));
    text.get(..end.unwrap_or(0)).unwrap_or(text)
}

unsafe fn describe<'a>(api: &Api, value: Object) -> (ValueKind, u64, [&'a [u8]; 3]) {
    let (plain, mut overflow) = (|text| (ValueKind::Text, 0, [&[][..], text, &[]]), 0);
    // SAFETY: the value is alive, and each function gets its exact type.
    unsafe {
        let kind = api.type_of(value);
        let integer = (kind == api.integer_type).then(|| (api.integer)(value, &mut overflow));
        match integer.filter(|_| overflow == 0) {
            Some(number) => (ValueKind::Signed, number as u64, [&[]; 3]),
            None if kind == api.real_type => {
                (ValueKind::Real, (api.real)(value).to_bits(), [&[]; 3])
            }
            None if kind == api.text_type => plain(api.text(value)),
            None if kind == api.bool_type => plain(if value == api.truth {
                b"True"
            } else {
                b"False"
            }),
            None if value == api.none => plain(b"None"),
            None => (
                ValueKind::Text,
                0,
                [b"<", class_name(&api.layout, value), b">"],
            ),
        }
    }
}
