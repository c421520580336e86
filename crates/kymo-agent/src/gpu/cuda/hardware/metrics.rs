//! Turns the names of the hardware counters that the user has chosen into CUPTI's configuration for
//! one GPU, and its raw data back into their values.

use core::ffi::{CStr, c_char};

use kymo_abi::gpu::cupti_profiler::{Evaluator, Function, MAX_NAMES, Profiler, Result, Scope};
use kymo_abi::gpu::hardware::{CuptiUnknownCounter, MAX_COUNTER_NAME, MAX_COUNTERS};

use super::memory::Memory;
use super::shared;
use crate::core::thread;

/// A kernel that is replayed has no times in the trace, so its duration is counted too.
const DURATION: &CStr = c"gpu__time_duration.sum";
const UNKNOWN_NAME: u32 = 17;
const NAME_BYTES: usize = MAX_COUNTER_NAME + 1;

/// The value of each chosen counter, or NaN if the chip lacks it, and then the duration.
pub type Values = [f64; MAX_NAMES];

/// The chosen counters, as one GPU's chip knows them.
pub struct Metrics {
    evaluator: Evaluator,
    /// The names of the counters that the chip has, and the place of each in [`Values`].
    names: [*const c_char; MAX_NAMES],
    places: [usize; MAX_NAMES],
    count: usize,
    /// What `names` points into.
    _texts: Memory,
    pub configuration: Memory,
    pub passes: usize,
}

// SAFETY: the names are static or lie in memory that it owns, and CUPTI's evaluator belongs to no
// thread.
unsafe impl Send for Metrics {}

/// The names of the counters that the user has chosen.
pub fn chosen() -> impl Iterator<Item = &'static [u8]> {
    shared::wanted_setting()
        .split(|byte| *byte == b',')
        .take(MAX_COUNTERS)
}

impl Metrics {
    pub fn new(profiler: &Profiler, scope: Scope, ordinal: u32) -> Result<Self> {
        profiler.initialize()?;
        let chip = profiler.chip(ordinal)?;
        let mut texts = Memory::new(MAX_COUNTERS * NAME_BYTES)?;
        // After the names that the chip has come those of the duration, in case that is counted too.
        let mut names = [DURATION; MAX_NAMES];
        let mut places = [MAX_COUNTERS; MAX_NAMES];
        let mut count = 0;
        profiler.discard(profiler.evaluator(scope, chip, &[])?);
        let rooms = texts.as_mut().chunks_mut(NAME_BYTES);
        for (place, (name, room)) in chosen().zip(rooms).enumerate() {
            for (to, from) in room.iter_mut().zip(name) {
                *to = *from;
            }
            let text = CStr::from_bytes_until_nul(room).unwrap_or_default();
            // An evaluator that has met an unknown name is of no more use, so each name gets its own.
            let Ok(evaluator) = profiler.evaluator(scope, chip, &[text]) else {
                thread::send(&CuptiUnknownCounter, &[name]);
                continue;
            };
            profiler.discard(evaluator);
            if let (Some(next_name), Some(next_place)) =
                (names.get_mut(count), places.get_mut(count))
            {
                *next_name = text;
                *next_place = place;
                count += 1;
            }
        }
        let configure = |count: usize| -> Result<_> {
            let names = names.get(..count).filter(|names| !names.is_empty());
            let evaluator = profiler.evaluator(scope, chip, names.ok_or(UNKNOWN_NAME)?)?;
            let (configuration, passes) = profiler.configuration(&evaluator, Memory::new)?;
            Ok((evaluator, configuration, passes))
        };
        let (mut evaluator, mut configuration, mut passes) = configure(count)?;
        let is_replayed = passes > 1 && scope == Scope::Dispatches;
        if is_replayed {
            count += 1;
            let without_duration = evaluator;
            (evaluator, configuration, passes) = configure(count)?;
            profiler.discard(without_duration);
        }
        Ok(Self {
            evaluator,
            names: names.map(CStr::as_ptr),
            places,
            count,
            _texts: texts,
            configuration,
            passes,
        })
    }

    /// The address and the length of the list of names.
    pub fn list(&self) -> [usize; 2] {
        [self.names.as_ptr() as usize, self.count]
    }

    /// The values of one range or sample in an image of CUPTI's raw data.
    pub fn evaluate(&self, profiler: &Profiler, image: &Memory, index: usize) -> Result<Values> {
        let [names, count] = self.list();
        let mut found = [f64::NAN; MAX_NAMES];
        let mut values = [f64::NAN; MAX_NAMES];
        let results = found.as_mut_ptr() as usize;
        let fields = [
            self.evaluator.0,
            image.address,
            image.bytes,
            index,
            names,
            count,
            results,
        ];
        // SAFETY: there is room for a value for each name.
        unsafe { profiler.call(Function::ProfilerHostEvaluateToGpuValues, fields) }?;
        for (place, value) in self.places.iter().zip(found).take(count) {
            if let Some(slot) = values.get_mut(*place) {
                *slot = value;
            }
        }
        Ok(values)
    }
}
