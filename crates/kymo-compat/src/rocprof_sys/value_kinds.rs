//! Checks the values of rocprofiler-systems' settings, by the kind of value that each takes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kymo_linux::perf::Event;
use kymo_patch::Pattern;

use super::periods;
use crate::words::{self, boolean, items, one_of};

/// Checks `text`, and gives each value one spelling. `kind` is as in the table of settings.
pub fn normalise(kind: &str, text: &str) -> Result<String> {
    let (kind, choices) = kind.split_once(' ').unwrap_or((kind, ""));
    let each = |spell: &dyn Fn(&str) -> Result<String>| -> Result<String> {
        Ok(items(text)
            .map(spell)
            .collect::<Result<Vec<_>>>()?
            .join(","))
    };
    let wrong = |form: &str| format!("write {form}, not {text:?}");
    Ok(match kind {
        "bool" => boolean(text)
            .with_context(|| wrong("on or off"))?
            .to_string(),
        "integer" => text
            .parse::<i64>()
            .ok()
            .with_context(|| wrong("a whole number"))?
            .to_string(),
        "count" => text
            .parse::<u32>()
            .ok()
            .with_context(|| wrong("a whole number from 0"))?
            .to_string(),
        "number" => {
            let number = text
                .parse::<f64>()
                .ok()
                .filter(|number| number.abs() <= words::MAX_SECONDS);
            number.with_context(|| wrong("a number"))?.to_string()
        }
        "seconds" => words::seconds(text)?.to_string(),
        "one" => one_of(text, choices)?.into(),
        "some" => each(&|it| Ok(one_of(it, choices)?.into()))?,
        "categories" => each(&|it| Ok(one_of(it, CATEGORIES)?.into()))?,
        "devices" if one_of(text, "all,none").is_ok() => text.to_lowercase(),
        "ids" | "devices" => each(&|it| words::ids(it).map(|_| it.into()))?,
        "clock" => periods::is_cpu_clock(text).map(|_| text.to_uppercase())?,
        "periods" => each(&|it| periods::Period::read(it, 0.0).map(|_| it.to_lowercase()))?,
        "events" => each(&|it| event(it).map(|_| it.into()))?,
        "speedups" => speedups(text)?,
        "patterns" => {
            for pattern in patterns(text) {
                pattern
                    .parse::<Pattern>()
                    .map_err(|error| anyhow!("{pattern:?}: {error}"))?;
            }
            text.into()
        }
        "list" => each(&|it| Ok(it.into()))?,
        "text" => text.into(),
        _ => unreachable!("the table of settings has the kind {kind}"),
    })
}

/// The regular expressions in a list of them.
pub fn patterns(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\t', ';', '"', '\''])
        .map(str::trim)
        .filter(|pattern| !pattern.is_empty())
}

/// What one of PAPI's events counts.
pub enum Counted<'a> {
    /// An event of the CPU, by Kymo's name for it.
    Cpu(String),
    /// The traffic of this network interface.
    Network(&'a str),
}

/// Reads one of PAPI's names, such as `PAPI_TOT_CYC`, `perf::PERF_COUNT_HW_CACHE_MISSES` or
/// `net:::eth0:rx:byte`.
pub fn event(name: &str) -> Result<Counted<'_>> {
    if let Some(rest) = name.strip_prefix("net:::") {
        return Ok(Counted::Network(rest.split(':').next().unwrap_or(rest)));
    }
    let plain = name.to_lowercase();
    let own = plain.strip_prefix("perf::").map_or(name.into(), |rest| {
        let prefixes = ["perf_count_hw_", "perf_count_sw_"];
        let bare = prefixes
            .iter()
            .find_map(|prefix| rest.strip_prefix(prefix))
            .unwrap_or(rest);
        let short = [
            ("page_faults_min", "minor-faults"),
            ("page_faults_maj", "major-faults"),
            ("ref_cpu_cycles", "ref-cycles"),
        ];
        short
            .iter()
            .find(|pair| pair.0 == bare)
            .map_or(bare.replace('_', "-"), |pair| pair.1.into())
    });
    Ok(Counted::Cpu(
        own.parse::<Event>()
            .map_err(|error| anyhow!("{name:?}: {error}"))?
            .name,
    ))
}

/// Spells out each percentage of a list such as `0,10,20-50` or `20-50:10`.
fn speedups(text: &str) -> Result<String> {
    let mut all = BTreeSet::new();
    for item in items(text) {
        let (range, step) = item.split_once(':').unwrap_or((item, "5"));
        let (Ok(ranges), Ok(step @ 1..)) = (words::ids(range), step.parse::<usize>()) else {
            bail!("write percentages such as 0,10,20-50, not {item:?}");
        };
        ensure!(
            ranges.iter().all(|range| *range.end() <= 100),
            "{item:?} is over 100 percent"
        );
        all.extend(ranges.into_iter().flat_map(|range| range.step_by(step)));
    }
    Ok(Vec::from_iter(all.iter().map(u32::to_string)).join(","))
}

/// The values of `ENABLE_CATEGORIES` and `DISABLE_CATEGORIES`.
pub const CATEGORIES: &str = "host user python pthread mpi ompt kokkos numa vaapi rccl ucx shmem pytorch \
    timer_sampling overflow_sampling sampling rocm rocm_hip_api rocm_hsa_api rocm_marker_api rocm_rccl_api \
    rocm_rocdecode_api rocm_rocjpeg_api rocm_kernel_dispatch rocm_memory_copy rocm_memory_allocation \
    rocm_hip_stream rocm_scratch_memory rocm_page_migration rocm_counter_collection amd_smi device_busy_gfx \
    device_busy_umc device_busy_mm device_temp device_power device_memory_usage device_vcn_activity \
    rocm_hipfile_api rocm_rocshmem_api device_sdma_usage \
    device_jpeg_activity process_sampling process_page_fault process_virtual_memory process_memory_hwm \
    process_context_switch process_user_cpu_time process_kernel_cpu_time thread_wall_time thread_cpu_time \
    thread_page_fault thread_peak_memory thread_context_switch thread_hardware_counter cpu_frequency \
    comm_data kernel_hardware_counter causal";
