//! Hardware counters, for each dispatch or for each device over time. The SDK runs one counted kernel
//! at a time on a device, and computes its own derived counters.

use core::ffi::c_void;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kymo_abi::handshake::{field, wish};
use kymo_abi::rocprofiler::{Item, MAX_COUNTER_NAME, MAX_COUNTERS, Service};

use super::agents::MAX_GPUS;
use super::formulas::Instances;
use super::sdk::{self, Count, CounterInfo, Dispatch, Sdk, SetConfig, Status, check};
use crate::config;
use crate::kernel_filter::{self, Kernel};
use crate::sys;
use crate::text::{Text, bytes, list};

const INFO_VERSION: u32 = 1;
const IS_DERIVED: u8 = 2;
/// Each counter has a value for each instance of its block.
const MAX_VALUES: usize = 1 << 17;
const NOT_STARTED: Status = 11;
const FINALIZED: Status = 21;
const HSA_NOT_LOADED: Status = 22;

/// What one GPU counts. It is filled before the SDK calls back.
struct Choice {
    gpu: AtomicU64,
    config: AtomicU64,
    /// Each chosen counter's id plus one, or zero if the GPU lacks it.
    counters: [AtomicU64; MAX_COUNTERS],
    /// A bit for each.
    derived: AtomicU64,
}

static CHOICES: [Choice; MAX_GPUS] = [const {
    let counters = [const { AtomicU64::new(0) }; MAX_COUNTERS];
    Choice {
        gpu: AtomicU64::new(0),
        config: AtomicU64::new(0),
        counters,
        derived: AtomicU64::new(0),
    }
}; MAX_GPUS];
/// That of device counting, plus one.
static DEVICE_CONTEXT: AtomicU64 = AtomicU64::new(0);

fn counters_in(place: usize) -> Option<&'static [u8]> {
    config::get().field(place).filter(|it| !it.is_empty())
}

/// Their names, between commas. The two ways of counting exclude each other.
pub fn chosen() -> &'static [u8] {
    counters_in(field::DISPATCH_COUNTERS)
        .or(counters_in(field::DEVICE_COUNTERS))
        .unwrap_or_default()
}

fn choices() -> impl Iterator<Item = &'static Choice> {
    CHOICES.iter().filter(|it| it.config.load(Relaxed) != 0)
}

fn choice_of(gpu: u64) -> Option<&'static Choice> {
    choices().find(|it| it.gpu.load(Relaxed) == gpu)
}

pub fn configure(sdk: &Sdk, gpus: &[u64]) {
    if chosen().is_empty() {
        return;
    }
    let is_by_dispatch = counters_in(field::DISPATCH_COUNTERS).is_some();
    let service = if is_by_dispatch { Service::DispatchCounting } else { Service::DeviceCounting };
    gpus.iter()
        .zip(&CHOICES)
        .for_each(|(gpu, choice)| super::report(service, choice.make(sdk, *gpu)));
    if choices().next().is_none() {
        return;
    }
    // SAFETY: the callbacks are static, and the rest are numbers. Readings need no buffer.
    let started = sdk.new_context().and_then(|context| unsafe {
        if is_by_dispatch {
            check((sdk.configure_callback_dispatch_counting_service)(
                context,
                on_dispatch,
                0,
                on_counts,
                0,
            ))?;
            return sdk.start(context);
        }
        DEVICE_CONTEXT.store(context + 1, Relaxed);
        choices().try_for_each(|it| {
            check((sdk.configure_device_counting_service)(
                context,
                0,
                it.gpu.load(Relaxed),
                on_device,
                it.config.load(Relaxed),
            ))
        })
    });
    super::report(service, started);
}

struct Search<'a> {
    choice: &'a Choice,
    /// Those of all its counters.
    names: Text<30_000>,
}

impl Choice {
    fn make(&self, sdk: &Sdk, gpu: u64) -> Result<(), Status> {
        let mut search = Search { choice: self, names: Text::EMPTY };
        // SAFETY: the callback gets `search`, before the call returns.
        check(unsafe {
            (sdk.iterate_agent_supported_counters)(gpu, match_names, (&raw mut search).cast())
        })?;
        let (mut ids, mut count, mut config) = ([0; MAX_COUNTERS], 0, 0);
        for (index, counter) in
            (0..).zip(&self.counters).take(chosen().split(|it| *it == b',').count())
        {
            match counter.load(Relaxed).checked_sub(1).zip(ids.get_mut(count)) {
                Some((id, place)) => (*place, count) = (id, count + 1),
                None => super::send_words(Item::UnknownCounter, [index], search.names.as_bytes()),
            }
        }
        if count > 0 {
            // SAFETY: `ids` has that many, and the call fills only `config`.
            check(unsafe {
                (sdk.create_counter_config)(gpu, ids.as_mut_ptr(), count, &mut config)
            })?;
            self.gpu.store(gpu, Relaxed);
            self.config.store(config, Relaxed);
        }
        Ok(())
    }

    /// Sends `head`, and then each counter's sum over its instances.
    fn send<'a>(
        &self,
        sdk: &Sdk,
        item: Item,
        head: &[u64],
        counts: impl Iterator<Item = &'a Count>,
    ) {
        let mut sums = [None; MAX_COUNTERS];
        let wanted = head.first().filter(|_| config::get().wants(wish::INSTANCES));
        let mut instances = wanted.and_then(|key| Instances::new(*key));
        for count in counts {
            let mut id = 0;
            // SAFETY: it fills only `id`.
            if unsafe { (sdk.query_record_counter_id)(count.instance, &mut id) } == 0
                && let Some((index, (_, sum))) = (0..)
                    .zip(self.counters.iter().zip(&mut sums))
                    .find(|(_, (it, _))| it.load(Relaxed) == id.wrapping_add(1))
            {
                *sum = Some(sum.unwrap_or(0.0) + count.value);
                instances.iter_mut().for_each(|it| it.add(index, count));
            }
        }
        instances.iter_mut().for_each(Instances::send);
        let mut record = Text::<{ 8 * (MAX_COUNTERS + 4) }>::EMPTY;
        let values = sums.map(|it| it.unwrap_or(f64::NAN).to_bits());
        head.iter().chain(&values).for_each(|word| _ = record.push(&word.to_le_bytes()));
        super::send(item, record.as_bytes(), &[]);
    }
}

unsafe extern "C" fn match_names(
    _: u64,
    counters: *const u64,
    count: usize,
    search: *mut c_void,
) -> Status {
    // SAFETY: the SDK passes that many ids and what `make` gave it, and fills `info` with static texts.
    unsafe {
        let (Some(sdk), search) = (sdk::loaded(), &mut *search.cast::<Search>()) else { return 0 };
        for id in list(counters, count) {
            let mut info: CounterInfo = core::mem::zeroed();
            (sdk.query_counter_info)(*id, INFO_VERSION, &mut info);
            let name = bytes(info.name);
            search.names.push_field(name, MAX_COUNTER_NAME);
            let mut wanted =
                (0u32..).zip(&search.choice.counters).zip(chosen().split(|it| *it == b','));
            if let Some(((index, counter), _)) = wanted.find(|(_, it)| *it == name) {
                counter.store(id.wrapping_add(1), Relaxed);
                search
                    .choice
                    .derived
                    .fetch_or(u64::from(info.flags & IS_DERIVED != 0) << index, Relaxed);
            }
        }
    }
    0
}

/// `symbol` stays while the kernel is loaded.
pub fn on_kernel(id: u64, symbol: u64) {
    if let Some(kernel) = kernel_filter::is_on().then(|| Kernel::numbered(id)).flatten() {
        kernel.name.store(symbol, Relaxed);
    }
}

/// # Safety
/// The kernel with this id is loaded.
unsafe fn is_chosen(id: u64) -> bool {
    // SAFETY: a loaded kernel's symbol is still there.
    Kernel::numbered(id).is_some_and(|it| it.launch(unsafe { bytes(it.name.load(Relaxed) as _) }))
}

unsafe extern "C" fn on_dispatch(dispatch: Dispatch, config: *mut u64, _: *mut u64, _: usize) {
    if let Some(choice) = choice_of(dispatch.agent).filter(|_| crate::process::is_awake())
        // SAFETY: a kernel that is being dispatched is loaded.
        && (!kernel_filter::is_on() || unsafe { is_chosen(dispatch.kernel) })
    {
        // SAFETY: the SDK passes the place for it.
        unsafe { config.write(choice.config.load(Relaxed)) };
        super::send_words(Item::Counting, [dispatch.id], &[]);
    }
}

unsafe extern "C" fn on_counts(
    dispatch: Dispatch,
    counts: *const Count,
    count: usize,
    _: u64,
    _: usize,
) {
    if let Some((sdk, choice)) = sdk::loaded().zip(choice_of(dispatch.agent)) {
        // SAFETY: the SDK passes that many.
        choice.send(sdk, Item::Counts, &[dispatch.id], unsafe { list(counts, count) }.iter());
    }
}

unsafe extern "C" fn on_device(context: u64, _: u64, set_config: SetConfig, config: u64) {
    // SAFETY: both are the SDK's own ids.
    super::report(Service::DeviceCounting, check(unsafe { set_config(context, config) }));
}

pub struct DeviceReader {
    context: u64,
    values: *mut Count,
}

impl DeviceReader {
    /// `None` if no device is counted.
    pub fn new() -> Option<Self> {
        let context = DEVICE_CONTEXT.load(Relaxed).checked_sub(1)?;
        let values = sys::map_private(0, MAX_VALUES * size_of::<Count>());
        super::report(Service::DeviceCounting, values.map(drop).map_err(|_| sdk::OUT_OF_RESOURCES));
        Some(Self { context, values: values.ok()? as *mut Count })
    }

    /// Says whether to go on. Counting can start only once the program has started HSA.
    pub fn read(&mut self, sdk: &Sdk) -> bool {
        let mut count = MAX_VALUES;
        // SAFETY: `values` has room for that many.
        let status = unsafe {
            (sdk.sample_device_counting_service)(self.context, 0, 0, self.values, &mut count)
        };
        let result = if status == NOT_STARTED { sdk.start(self.context) } else { check(status) };
        if status == 0 {
            // SAFETY: the SDK has filled that many.
            let (values, time) = (unsafe { list(self.values, count.min(MAX_VALUES)) }, sdk.now());
            for choice in choices() {
                let (gpu, derived) = (choice.gpu.load(Relaxed), choice.derived.load(Relaxed));
                choice.send(
                    sdk,
                    Item::DeviceCounts,
                    &[gpu, time, derived],
                    values.iter().filter(|it| it.agent == gpu),
                );
            }
        }
        let result = result
            .or_else(|it| if matches!(it, HSA_NOT_LOADED | FINALIZED) { Ok(()) } else { Err(it) });
        super::report(Service::DeviceCounting, result);
        result.is_ok()
    }
}
