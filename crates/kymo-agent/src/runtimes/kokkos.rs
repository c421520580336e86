//! Records the kernels, regions and copies of Kokkos, a C++ library for parallel code, through the
//! hooks of its tool interface. The labels are those of rocprofiler-systems.

use core::ffi::c_char;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use kymo_abi::runtime::{CallInfo, Library, Operation};

use super::names::Name;
use super::regions::{mark, pop, pop_named, push, tell};
use crate::core::text::bytes;

type Label = *const c_char;

/// `Kokkos_Profiling_SpaceHandle`
#[repr(C)]
struct Space([u8; 64]);

impl Space {
    fn name(&self) -> &[u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

/// A section's name is never freed, as threads may still use it.
static SECTIONS: [AtomicPtr<c_char>; 4096] =
    [const { AtomicPtr::new(core::ptr::null_mut()) }; 4096];
static SECTION_COUNT: AtomicUsize = AtomicUsize::new(0);

fn text<'a>(label: Label) -> &'a [u8] {
    // SAFETY: Kokkos passes C strings that last for the call.
    unsafe { bytes(label) }
}

fn name<'a>(pieces: &'a [&'a [u8]]) -> Name<'a> {
    Name::new(Library::KOKKOS, pieces)
}

fn push_sized(pieces: &[&[u8]], bytes: u64) {
    push(name(pieces));
    tell(
        CallInfo {
            bytes,
            ..CallInfo::of(Operation::Bytes)
        },
        kymo_abi::ticks(),
    );
}

macro_rules! hooks {
    ($($name:ident($($parameter:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $type),*) $body
    )*};
}

hooks! {
    kokkosp_begin_parallel_for(label: Label) { push(name(&[text(label), b" [for]"])) }
    kokkosp_begin_parallel_reduce(label: Label) { push(name(&[text(label), b" [reduce]"])) }
    kokkosp_begin_parallel_scan(label: Label) { push(name(&[text(label), b" [scan]"])) }
    kokkosp_begin_fence(label: Label) { push(name(&[text(label), b" [fence]"])) }
    kokkosp_push_profile_region(label: Label) { push(name(&[text(label)])) }
    kokkosp_begin_deep_copy(to: Space, to_label: Label, _: usize, from: Space, from_label: Label, _: usize, size: u64) {
        push_sized(&[to.name(), b"=", text(to_label), b" <- ", from.name(), b"=", text(from_label), b" [deep_copy]"], size)
    }
    kokkosp_end_parallel_for() { pop(Library::KOKKOS) }
    kokkosp_end_parallel_reduce() { pop(Library::KOKKOS) }
    kokkosp_end_parallel_scan() { pop(Library::KOKKOS) }
    kokkosp_end_fence() { pop(Library::KOKKOS) }
    kokkosp_end_deep_copy() { pop(Library::KOKKOS) }
    kokkosp_pop_profile_region() { pop(Library::KOKKOS) }
    kokkosp_allocate_data(space: Space, label: Label, _: usize, size: u64) {
        push_sized(&[text(label), b" [", space.name(), b"][allocate]"], size);
        pop(Library::KOKKOS)
    }
    kokkosp_deallocate_data(space: Space, label: Label, _: usize, size: u64) {
        push_sized(&[text(label), b" [", space.name(), b"][deallocate]"], size);
        pop(Library::KOKKOS)
    }
    kokkosp_profile_event(label: Label) { mark(name(&[text(label)])) }
    kokkosp_dual_view_sync(label: Label) { mark(name(&[text(label), b" [dual_view_sync]"])) }
    kokkosp_dual_view_modify(label: Label) { mark(name(&[text(label), b" [dual_view_modify]"])) }
    kokkosp_start_profile_section(id: u32) { push(Name::new(Library::KOKKOS_SECTION, &[section(id)])) }
    kokkosp_stop_profile_section(id: u32) { pop_named(Name::new(Library::KOKKOS_SECTION, &[section(id)])) }
}

fn section<'a>(id: u32) -> &'a [u8] {
    SECTIONS
        .get(id as usize)
        .map_or(b"[section]", |section| text(section.load(Relaxed)))
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_create_profile_section(label: Label, id: Option<&mut u32>) {
    let index = SECTION_COUNT.fetch_add(1, Relaxed);
    if let Some(slot) = SECTIONS.get(index).filter(|_| !label.is_null()) {
        // SAFETY: the label is a C string.
        slot.store(unsafe { libc::strdup(label) }, Relaxed);
    }
    if let Some(id) = id {
        *id = index as u32;
    }
}

/// Tells Kokkos that the agent needs no fences. It would otherwise wait for the device around every
/// kernel.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_request_tool_settings(_: u32, requires_fencing: Option<&mut bool>) {
    if let Some(requires_fencing) = requires_fencing {
        *requires_fencing = false;
    }
}
