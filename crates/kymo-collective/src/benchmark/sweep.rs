//! Checks the flags of `kymo collective` against each other, and turns them into a *sweep*: the
//! list of all sizes, element types and roots that are to be measured.

use std::time::Duration;

use kymo_report::terminal::Usage;

use crate::benchmark::flags::{CollectiveName, Flags, Transport};
use crate::host::group::MAX_RANKS;
use crate::operation::{Collective, Tier};
use crate::policy::{MAX_SEGMENT, Policy};

const DEFAULT_RANKS: u32 = 2;
/// The one size that nccl-tests measure unless they are told otherwise.
const DEFAULT_BYTES: u64 = 32 << 20;
/// Tuning starts at the smallest size that every tier can do.
const FIRST_TUNED_BYTES: u64 = 8;
const MAX_SIZES: usize = 100_000;
const MIN_SEGMENT: u64 = 4096;
const MIN_TIMEOUT: Duration = Duration::from_millis(100);

/// A type of element. No collective here computes, so only its size matters.
#[derive(Clone, Copy)]
pub struct ElementType {
    pub name: &'static str,
    pub bytes: u64,
}

const fn element(name: &'static str, bytes: u64) -> ElementType {
    ElementType { name, bytes }
}

const ELEMENT_TYPES: [ElementType; 12] = [
    element("int8", 1),
    element("uint8", 1),
    element("int32", 4),
    element("uint32", 4),
    element("int64", 8),
    element("uint64", 8),
    element("half", 2),
    element("float", 4),
    element("double", 8),
    element("bfloat16", 2),
    element("f8e4m3", 1),
    element("f8e5m2", 1),
];

/// All that is to be measured.
pub struct Sweep {
    pub collective: Collective,
    /// `None` means CUDA where there is a GPU, and the host elsewhere.
    pub transport: Option<Transport>,
    pub ranks: u32,
    /// The sizes of the result, in bytes, before rounding.
    pub sizes: Vec<u64>,
    /// Each rank's input is rounded down to a multiple of this many bytes, and of the element.
    input_alignment: u64,
    pub element_types: Vec<ElementType>,
    pub roots: Vec<u32>,
    /// Whether operations are measured with an input buffer of their own.
    pub measures_out_of_place: bool,
    /// Whether operations are measured with the input already in the output buffer.
    pub measures_in_place: bool,
    pub timeout: Duration,
    pub policy: Policy,
}

fn refuse<T>(message: impl Into<String>) -> Result<T, Usage> {
    Err(Usage(message.into()))
}

impl Sweep {
    pub fn new(flags: &Flags) -> Result<Self, Usage> {
        let transport = transport(flags)?;
        let collective = match flags.collective {
            CollectiveName::Broadcast => Collective::Broadcast,
            CollectiveName::Allgather => Collective::AllGather,
        };
        let ranks = ranks(flags)?;
        let roots = roots(&flags.nccl_tests.root, collective, ranks)?;
        let element_types = element_types(&flags.nccl_tests.datatype)?;
        let timeout = Duration::from_nanos(flags.nccl_tests.timeout);
        if timeout < MIN_TIMEOUT {
            return refuse("write a --timeout of at least 0.1 seconds");
        }
        // nccl-tests round AllGather's inputs so. Sizes that the user lists are kept exact.
        let is_rounded = collective == Collective::AllGather && flags.sizes.is_empty();
        Ok(Self {
            collective,
            transport,
            ranks,
            sizes: sizes(flags)?,
            input_alignment: if is_rounded { 16 } else { 1 },
            element_types,
            roots,
            measures_out_of_place: flags.nccl_tests.out_of_place != Some(0),
            measures_in_place: flags.nccl_tests.out_of_place != Some(1),
            timeout,
            policy: policy(flags, collective)?,
        })
    }

    /// How many elements an input has, for a result of about `size` bytes.
    pub fn input_elements(&self, size: u64, element_bytes: u64) -> u64 {
        let input_bytes = size / self.collective.inputs(self.ranks);
        (input_bytes - input_bytes % self.input_alignment) / element_bytes
    }
}

fn transport(flags: &Flags) -> Result<Option<Transport>, Usage> {
    if !flags.gpu.need_cuda() {
        return Ok(flags.transport);
    }
    if flags.transport == Some(Transport::Host) {
        return refuse("-G and -B need a GPU. Leave them out, or use --transport cuda");
    }
    Ok(Some(Transport::Cuda))
}

fn ranks(flags: &Flags) -> Result<u32, Usage> {
    let ranks = match (
        flags.ranks,
        flags.nccl_tests.nthreads,
        flags.nccl_tests.ngpus,
    ) {
        (Some(ranks), ..) => ranks,
        (None, None, None) => DEFAULT_RANKS,
        (None, threads, gpus) => threads.unwrap_or(1).saturating_mul(gpus.unwrap_or(1)),
    };
    if !(1..=MAX_RANKS).contains(&ranks) {
        return refuse(format!(
            "-t times -g makes {ranks} ranks. Use 1 to {MAX_RANKS}"
        ));
    }
    Ok(ranks)
}

fn roots(text: &str, collective: Collective, ranks: u32) -> Result<Vec<u32>, Usage> {
    match (text, text.parse()) {
        ("all", _) if collective == Collective::Broadcast => Ok((0..ranks).collect()),
        // AllGather has no root, so one pass is enough.
        ("all", _) => Ok(vec![0]),
        (_, Ok(root)) if root < ranks => Ok(vec![root]),
        _ => refuse(format!(
            "there is no rank {text:?} to be the root. Write 0 to {}, or all",
            ranks - 1
        )),
    }
}

fn element_types(name: &str) -> Result<Vec<ElementType>, Usage> {
    if name == "all" {
        return Ok(ELEMENT_TYPES.into());
    }
    match ELEMENT_TYPES.iter().find(|element| element.name == name) {
        Some(element) => Ok(vec![*element]),
        None => {
            let names = ELEMENT_TYPES.map(|element| element.name).join(", ");
            refuse(format!(
                "there is no type {name:?}. Choose from: {names}, all"
            ))
        }
    }
}

fn sizes(flags: &Flags) -> Result<Vec<u64>, Usage> {
    if !flags.sizes.is_empty() {
        return Ok(flags.sizes.clone());
    }
    let last = flags
        .maxbytes
        .unwrap_or(DEFAULT_BYTES.max(flags.minbytes.unwrap_or(0)));
    let default_first = if flags.tune {
        FIRST_TUNED_BYTES
    } else {
        DEFAULT_BYTES
    };
    let first = flags.minbytes.unwrap_or(default_first.min(last));
    if first > last {
        return refuse(format!(
            "-b is {first} bytes, which is more than the {last} of -e. Swap them"
        ));
    }
    let min_factor = if flags.tune { 2 } else { 0 };
    let factor = flags.nccl_tests.stepfactor.max(min_factor);

    let mut sizes = Vec::new();
    let mut next = Some(first);
    while let Some(size) = next.filter(|size| *size <= last) {
        if sizes.len() == MAX_SIZES {
            return refuse(format!(
                "that makes over {MAX_SIZES} sizes. Raise -i, or use -f 2"
            ));
        }
        sizes.push(size);
        next = match size {
            _ if factor <= 1 => size.checked_add(flags.nccl_tests.stepbytes),
            0 => Some(1),
            _ => size.checked_mul(factor),
        };
    }
    Ok(sizes)
}

fn tier(name: &str, collective: Collective) -> Result<Tier, Usage> {
    if let Some(tier) = collective.tiers().iter().find(|tier| tier.name() == name) {
        return Ok(*tier);
    }
    let names: Vec<&str> = collective.tiers().iter().map(|tier| tier.name()).collect();
    refuse(format!(
        "{} has no tier {name:?}. Choose from: {}",
        collective.name(),
        names.join(", ")
    ))
}

fn policy(flags: &Flags, collective: Collective) -> Result<Policy, Usage> {
    let given = &flags.policy;
    if given
        .segment
        .is_some_and(|bytes| !(MIN_SEGMENT..=MAX_SEGMENT).contains(&bytes))
    {
        return refuse("write a --segment from 4K to 128M");
    }
    Ok(Policy {
        tier: given
            .tier
            .as_ref()
            .map(|name| tier(name, collective))
            .transpose()?,
        threshold: given.threshold,
        global_threshold: None,
        ll_max: given.ll_max,
        scatter_min: given.scatter_min,
        ring_min: given.ring_min,
        ring_chunks: given.ring_chunks,
        ring_blocks: given.ring_blocks,
        blocks: given.blocks,
        signal_pool: flags.nccl_tests.device_cta_count,
        resident_blocks: None,
        segment: given.segment,
    })
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn sweep(words: &str) -> Result<Sweep, Usage> {
        let command = Flags::augment_args(Command::new("collective").no_binary_name(true));
        let matches = command.try_get_matches_from(words.split(' ')).unwrap();
        Sweep::new(&Flags::from_arg_matches(&matches).unwrap())
    }

    fn refusal(words: &str) -> String {
        sweep(words).err().unwrap().0
    }

    #[test]
    fn sizes_rise_by_a_step_or_by_a_factor() {
        assert_eq!(
            sweep("broadcast -b 1K -e 3K -i 1K").unwrap().sizes,
            [1024, 2048, 3072]
        );
        assert_eq!(
            sweep("broadcast -b 0 -e 20 -f 4").unwrap().sizes,
            [0, 1, 4, 16]
        );
    }

    #[test]
    fn one_end_of_the_range_pulls_the_default_of_the_other_along() {
        assert_eq!(sweep("broadcast -e 1K").unwrap().sizes, [1024]);
        assert_eq!(sweep("broadcast -b 64M").unwrap().sizes, [64 << 20]);
        assert_eq!(sweep("broadcast --tune -e 32").unwrap().sizes, [8, 16, 32]);
    }

    #[test]
    fn allgather_rounds_a_range_but_not_a_list() {
        assert_eq!(
            sweep("allgather --ranks 3").unwrap().input_elements(100, 1),
            32
        );
        assert_eq!(
            sweep("allgather --ranks 3 --sizes 100")
                .unwrap()
                .input_elements(100, 1),
            33
        );
    }

    #[test]
    fn threads_and_gpus_multiply_to_ranks_that_can_all_be_roots() {
        assert_eq!(
            sweep("broadcast -t 2 -g 2 -r all").unwrap().roots,
            [0, 1, 2, 3]
        );
        assert_eq!(sweep("allgather -g 4 -r all").unwrap().roots, [0]);
    }

    #[test]
    fn flags_that_contradict_each_other_are_refused() {
        assert!(refusal("broadcast -b 2K -e 1K").ends_with("Swap them"));
        assert!(refusal("broadcast -b 1 -e 1M -i 1").starts_with("that makes over 100000 sizes"));
        assert!(refusal("broadcast -r 2").ends_with("Write 0 to 1, or all"));
        assert!(refusal("allgather --tier ring").ends_with("Choose from: direct, flat"));
        assert!(refusal("broadcast -G 1 --transport host").starts_with("-G and -B need a GPU"));
    }
}
