//! Reads the metrics of regions, at each entry and exit. That takes system calls, so it is opt-in.
//!
//! A perf event needs a descriptor, which the program may close and reuse. Each is therefore moved
//! out of the way of the program's own, and identified before it is touched.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use kymo_abi::message::AgentMessage;
use kymo_abi::region_metrics::{MAX_METRICS, Metric, MetricKind, UNKNOWN};
use kymo_abi::tracing::TracingNotice;

use crate::core::arch::zeroed_thread_local;
use crate::core::process::Process;
use crate::core::ring::Writer;
use crate::core::sys::{self, Descriptor, Result, syscall};
use crate::core::thread;

const WORDS: usize = size_of::<Metric>() / 8;
const GET_ID: usize = 0x8008_2407;

static METRICS: [[AtomicU64; WORDS]; MAX_METRICS] =
    [const { [const { AtomicU64::new(0) }; WORDS] }; MAX_METRICS];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Takes `bytes` of metrics from `read`.
pub fn configure(bytes: usize, mut read: impl FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
    let metrics = METRICS
        .get(..bytes / size_of::<Metric>())
        .ok_or(libc::EPROTO)?;
    for metric in metrics {
        let mut words = [[0; 8]; WORDS];
        read(words.as_flattened_mut())?;
        for (stored, word) in metric.iter().zip(words) {
            stored.store(u64::from_le_bytes(word), Relaxed);
        }
    }
    COUNT.store(metrics.len(), Release);
    thread::set_before_record(is_on().then_some(report));
    Ok(())
}

fn report(process: &Process, writer: &Writer) {
    own_meter().report(process, writer);
}

/// Closes the calling thread's perf events.
pub fn end_thread() {
    thread::inside_agent(|_| own_meter().close());
}

/// Whether any metric is read.
pub fn is_on() -> bool {
    COUNT.load(Relaxed) > 0
}

/// One thread's perf events. All zero is a meter that has opened nothing.
struct Meter {
    /// The process that its events were opened for. A fork and a new recorder each bring another.
    process: Cell<usize>,
    events: [Cell<Event>; MAX_METRICS],
}

/// A perf event that the agent has opened. All zero is none.
#[derive(Clone, Copy, Default)]
struct Event {
    descriptor: u32,
    /// The low half of the event's id, which is never zero.
    id: u32,
}

/// The sizes of the process's memory, in bytes.
#[derive(Clone, Copy)]
struct MemorySizes {
    mapped: u64,
    resident: u64,
}

zeroed_thread_local! {
    /// The calling thread's meter.
    unsafe fn own_meter() -> Meter = "kymo_meter";
}

impl Meter {
    fn report(&self, process: &Process, writer: &Writer) {
        let address = core::ptr::from_ref(process) as usize;
        let is_new = self.process.get() != address;
        if is_new {
            self.close();
            self.process.set(address);
        }
        let mut values = [[0; 8]; MAX_METRICS];
        let mut count = 0usize;
        let all = METRICS.iter().zip(&self.events).take(COUNT.load(Acquire));
        // Several metrics share one reading.
        let (mut known_usage, mut known_sizes) = (None, None);
        let mut usage = || *known_usage.get_or_insert_with(usage);
        let mut sizes = || *known_sizes.get_or_insert_with(memory_sizes);
        let mut previous: Option<u64> = None;
        for ([source, attributes @ ..], event) in all {
            let source = MetricKind::from_wire(source.load(Relaxed) as u32);
            let mut reading = match source {
                Some(MetricKind::CpuTime) => Some(sys::thread_cpu_time() as u64),
                Some(MetricKind::PeakMemory) => usage().map(|usage| usage.ru_maxrss as u64 * 1024),
                Some(MetricKind::PageFaults) => {
                    usage().map(|usage| (usage.ru_minflt + usage.ru_majflt) as u64)
                }
                Some(MetricKind::UserTime) => usage().map(|usage| nanoseconds(usage.ru_utime)),
                Some(MetricKind::SystemTime) => usage().map(|usage| nanoseconds(usage.ru_stime)),
                Some(MetricKind::ResidentMemory) => sizes().map(|sizes| sizes.resident),
                Some(MetricKind::VirtualMemory) => {
                    // The rings grow during calls, which are not to blame for that.
                    let rings = process.header().mapped_ring_bytes.load(Relaxed);
                    sizes().map(|sizes| sizes.mapped.saturating_sub(rings))
                }
                _ => {
                    if is_new && let Err(error) = open(attributes).map(|opened| event.set(opened)) {
                        writer.notice(process, TracingNotice::NoCounter, error as u64);
                    }
                    read(event.get())
                }
            };
            // On a hybrid CPU, one metric is the sum of an event for each kind of core.
            if matches!(source, Some(MetricKind::EventOnOtherCores)) {
                reading = previous
                    .zip(reading)
                    .map(|(sum, part)| sum.wrapping_add(part));
            } else {
                count = count.wrapping_add(1);
            }
            previous = reading;
            if let Some(value) = values.get_mut(count.wrapping_sub(1)) {
                *value = reading.unwrap_or(UNKNOWN).to_le_bytes();
            }
        }
        writer.message(
            process,
            kymo_abi::tracing::MetricValues::ID,
            &[values.get(..count).unwrap_or_default().as_flattened()],
        );
    }

    fn close(&self) {
        for event in self.events.iter().map(Cell::take) {
            if is_ours(event) {
                drop(Descriptor(event.descriptor as usize));
            }
        }
    }
}

fn usage() -> Option<libc::rusage> {
    // SAFETY: a zeroed `rusage` is valid, and the call only fills it.
    unsafe {
        let mut usage: libc::rusage = core::mem::zeroed();
        syscall!(SYS_getrusage, libc::RUSAGE_THREAD, &raw mut usage)
            .ok()
            .map(|_| usage)
    }
}

fn nanoseconds(time: libc::timeval) -> u64 {
    (time.tv_sec as u64)
        .wrapping_mul(1_000_000)
        .wrapping_add(time.tv_usec as u64)
        .wrapping_mul(1000)
}

/// `/proc/self` has no sizes once the main thread has ended, so the calling thread's folder is read.
fn memory_sizes() -> Option<MemorySizes> {
    let mut text = [0; 48];
    let length = sys::read_file(c"/proc/thread-self/statm", &mut text).ok()?;
    let mut fields = text.get(..length)?.split(|byte| *byte == b' ');
    let mut next_size = || {
        let pages = crate::core::text::parse_number(fields.next()?)? as u64;
        Some(pages.wrapping_mul(sys::PAGE as u64))
    };
    Some(MemorySizes {
        mapped: next_size()?,
        resident: next_size()?,
    })
}

fn id_of(descriptor: usize) -> Result<u32> {
    let mut id = 0u64;
    // SAFETY: the request only fills `id`, and other kinds of file refuse it.
    unsafe { syscall!(SYS_ioctl, descriptor, GET_ID, &raw mut id) }.map(|_| (id as u32).max(1))
}

/// Whether the event's descriptor still is that event's.
fn is_ours(event: Event) -> bool {
    event.id != 0 && id_of(event.descriptor as usize) == Ok(event.id)
}

fn open(attributes: &[AtomicU64]) -> Result<Event> {
    let lowest = sys::limit(libc::RLIMIT_NOFILE).min(4096) / 2;
    // SAFETY: the attributes carry their own size, and the other arguments are numbers.
    let descriptor = unsafe {
        let first = syscall!(
            SYS_perf_event_open,
            attributes.as_ptr(),
            0,
            -1isize,
            -1isize,
            sys::PERF_CLOSE_ON_EXEC
        );
        let first = Descriptor(first?);
        syscall!(SYS_fcntl, first.0, libc::F_DUPFD_CLOEXEC, lowest)?
    };
    Ok(Event {
        descriptor: descriptor as u32,
        id: id_of(descriptor)?,
    })
}

fn read(event: Event) -> Option<u64> {
    if !is_ours(event) {
        return None;
    }
    let mut value = 0u64;
    // SAFETY: the kernel writes only `value`.
    let read = unsafe { syscall!(SYS_read, event.descriptor, &raw mut value, 8) };
    (read == Ok(8)).then_some(value)
}
