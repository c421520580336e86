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

pub fn chosen() -> impl Iterator<Item = &'static [u8]> {
    shared::wanted()
        .map_or(&[][..], |wanted| wanted.1)
        .split(|byte| *byte == b',')
        .take(MAX_COUNTERS)
}

impl Metrics {
    pub fn new(profiler: &Profiler, scope: Scope, ordinal: u32) -> Result<Self> {
        profiler.initialize()?;
        let (chip, mut texts) = (
            profiler.chip(ordinal)?,
            Memory::new(MAX_COUNTERS * NAME_BYTES)?,
        );
        let (mut names, mut places, mut count) = ([DURATION; MAX_NAMES], [MAX_COUNTERS; _], 0);
        let mut slots = names.iter_mut().zip(&mut places);
        profiler.discard(profiler.evaluator(scope, chip, &[])?);
        for (place, (name, text)) in chosen()
            .zip(texts.as_mut().chunks_mut(NAME_BYTES))
            .enumerate()
        {
            text.iter_mut().zip(name).for_each(|(to, from)| *to = *from);
            let text = CStr::from_bytes_until_nul(text).unwrap_or_default();
            // An evaluator that has met an unknown name is of no more use.
            if profiler
                .evaluator(scope, chip, &[text])
                .map(|evaluator| profiler.discard(evaluator))
                .is_err()
            {
                thread::send(&CuptiUnknownCounter, &[name]);
            } else if let Some(slot) = slots.next() {
                (*slot.0, *slot.1, count) = (text, place, count + 1);
            }
        }
        let configure = |count: usize| -> Result<_> {
            let names = names
                .get(..count)
                .filter(|names| !names.is_empty())
                .ok_or(UNKNOWN_NAME)?;
            let evaluator = profiler.evaluator(scope, chip, names)?;
            Ok((profiler.configuration(&evaluator, Memory::new)?, evaluator))
        };
        let mut configured = configure(count)?;
        if configured.0.1 > 1 && scope == Scope::Dispatches {
            count += 1;
            profiler.discard(core::mem::replace(&mut configured, configure(count)?).1);
        }
        let (((configuration, passes), evaluator), names) = (configured, names.map(CStr::as_ptr));
        Ok(Self {
            evaluator,
            names,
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
        let ([mut found, mut values], [names, count]) = ([[f64::NAN; MAX_NAMES]; 2], self.list());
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
            values
                .get_mut(*place)
                .into_iter()
                .for_each(|slot| *slot = value);
        }
        Ok(values)
    }
}
