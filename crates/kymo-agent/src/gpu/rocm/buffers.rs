//! Forwards the records that rocprofiler-sdk writes to its buffers to the recorder, undecoded.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use kymo_abi::gpu::rocm_items::{DroppedRecords, ItemHeader, ItemKind, Problem, RocmItems};

use super::sdk::{self, Header, Record, Sdk, Status, check};
use super::{fork_state, in_flight, items};
use crate::core::text::{Text, list};
use crate::core::{sys, thread};
use crate::loader::libraries::variable;

/// The SDK keeps 16 more bytes for each of these, twice over, and clears them at each flush while
/// the program's launches wait. So the buffer is as small as rocprofv3's.
const BUFFER_BYTES: usize = 64 << 10;
/// Earlier versions abort on a migration whose preferred place is undefined, as it mostly is.
const SAFE_DRIVER_EVENTS: u32 = 10202;
const BATCH_BYTES: usize = 8 << 10;
const LOSSLESS: u32 = 2;
const TRACING: u32 = 1;
const PC_SAMPLING: u32 = 2;
const WORK: [(&str, ItemKind); 7] = [
    ("KERNEL_DISPATCH", ItemKind::Dispatch),
    ("MEMORY_COPY", ItemKind::Copy),
    ("MEMORY_ALLOCATION", ItemKind::Allocation),
    ("SCRATCH_MEMORY", ItemKind::Scratch),
    ("KFD_PAGE_MIGRATE", ItemKind::Migration),
    ("KFD_PAGE_FAULT", ItemKind::PageFault),
    ("KFD_QUEUE", ItemKind::Eviction),
];

/// The number of each kind in `WORK`.
static KINDS: [AtomicU32; WORK.len()] = [const { AtomicU32::new(0) }; WORK.len()];
/// The id of the buffer for GPU work, and of that for PC samples. Zero is none.
static WORK_BUFFER: AtomicU64 = AtomicU64::new(0);
static SAMPLE_BUFFER: AtomicU64 = AtomicU64::new(0);
/// Whether the events of the kernel's driver, KFD, are recorded.
static HAS_DRIVER_EVENTS: AtomicBool = AtomicBool::new(false);

pub fn create(sdk: &Sdk, context: u64, is_for_samples: bool) -> Result<u64, Status> {
    let mut buffer = 0;
    // SAFETY: the callback is static, and the call fills only `buffer`.
    check(unsafe {
        (sdk.create_buffer)(
            context,
            BUFFER_BYTES,
            BUFFER_BYTES / 8 * 7,
            LOSSLESS,
            forward,
            is_for_samples.into(),
            &mut buffer,
        )
    })?;
    let place = if is_for_samples {
        &SAMPLE_BUFFER
    } else {
        &WORK_BUFFER
    };
    place.store(buffer, Relaxed);
    Ok(buffer)
}

/// Starts the records of each kind of GPU work. One that fails leaves the rest to be recorded.
pub fn configure(sdk: &Sdk, context: u64) -> Result<(), Status> {
    let buffer = create(sdk, context, false)?;
    let watch = |name: &str, number: &AtomicU32| {
        let kind = sdk.buffers.kind(name).ok_or(sdk::KIND_NOT_FOUND)?;
        number.store(kind, Relaxed);
        // SAFETY: null stands for all operations.
        check(unsafe {
            (sdk.configure_buffer_tracing_service)(context, kind, core::ptr::null(), 0, buffer)
        })
    };
    HAS_DRIVER_EVENTS.store(wants_driver_events(sdk), Relaxed);
    let mut result = Ok(());
    for ((name, _), number) in WORK.into_iter().zip(&KINDS) {
        if has_driver_events() || !name.starts_with("KFD") {
            result = result.and(watch(name, number));
        }
    }
    result
}

pub fn has_driver_events() -> bool {
    HAS_DRIVER_EVENTS.load(Relaxed)
}

/// Whether to record unified memory. Its events cost a thread in the SDK, and pages move on demand
/// only with `HSA_XNACK=1`. Where the SDK would abort the program over them, they are a gap.
fn wants_driver_events(sdk: &Sdk) -> bool {
    // SAFETY: each value is used at once.
    let (pages_move, root) = unsafe {
        (
            variable(c"HSA_XNACK") == Some(b"1"),
            variable(c"KYMO_SYSFS_ROOT"),
        )
    };
    if !pages_move {
        return false;
    }
    if sdk.version < SAFE_DRIVER_EVENTS {
        items::report_problem(Problem::UnsafePaging, &[]);
        return false;
    }
    // The SDK opens the device itself. Its permissions do not tell whether a cgroup allows that.
    let device = Text::<4096>::joined(&[root.unwrap_or_default(), b"/dev/kfd"]);
    let opens = device.is_some_and(|device| sys::can_open_for_writing(&device));
    if !opens {
        items::report_problem(Problem::NoDriverDevice, &[]);
    }
    opens
}

pub fn flush(sdk: &Sdk) {
    for buffer in [WORK_BUFFER.load(Relaxed), SAMPLE_BUFFER.load(Relaxed)] {
        if buffer != 0 {
            // SAFETY: the SDK checks the id.
            unsafe { (sdk.flush_buffer)(buffer) };
        }
    }
}

fn item_of(header: &Header) -> Option<ItemKind> {
    match (header.category, header.kind) {
        (TRACING, kind) => WORK
            .iter()
            .zip(&KINDS)
            .find(|(_, number)| number.load(Relaxed) == kind)
            .map(|((_, item), _)| *item),
        (PC_SAMPLING, 1) => Some(ItemKind::InvalidSample),
        (PC_SAMPLING, 2) => Some(ItemKind::HostTrapSample),
        (PC_SAMPLING, 3) => Some(ItemKind::StochasticSample),
        _ => None,
    }
}

unsafe extern "C" fn forward(
    _: u64,
    _: u64,
    headers: *const *const Header,
    count: usize,
    is_for_samples: usize,
    dropped: u64,
) {
    if !fork_state::is_recording() {
        return;
    }
    let Some(sdk) = sdk::loaded() else { return };
    let mut batch = Text::<BATCH_BYTES>::EMPTY;
    // SAFETY: the SDK passes that many headers, and each kind that is forwarded starts with its
    // size.
    let records = unsafe {
        let headers = list(headers, count)
            .iter()
            .filter_map(|header| header.as_ref());
        headers
            .filter_map(|header| Some((item_of(header)?, header.kind, Record::at(header.payload))))
    };
    for (item, kind, record) in records {
        let text = match item {
            ItemKind::Allocation | ItemKind::Scratch | ItemKind::Migration | ItemKind::Eviction => {
                sdk.buffers.operation(kind, (record.word(8) >> 32) as i32)
            }
            _ => &[],
        };
        let header = ItemHeader::new(item, record.0.len(), text.len());
        let parts = [bytemuck::bytes_of(&header), record.0, text];
        if batch.as_bytes().len() + parts.iter().map(|part| part.len()).sum::<usize>()
            >= BATCH_BYTES
        {
            thread::send(&RocmItems, &[batch.as_bytes()]);
            batch = Text::EMPTY;
        }
        for part in parts {
            batch.push(part);
        }
        if matches!(item, ItemKind::Dispatch | ItemKind::Copy) {
            in_flight::note_completion();
        }
    }
    thread::send(&RocmItems, &[batch.as_bytes()]);
    if dropped > 0 {
        let record = DroppedRecords {
            buffer: is_for_samples as u64,
            total: dropped,
        };
        items::send_record(&record, &[]);
    }
}
