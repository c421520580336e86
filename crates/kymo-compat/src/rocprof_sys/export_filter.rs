//! Decides what the files of rocprofiler-systems show of a run. Kymo records all that is cheap, and
//! the settings choose among that at the export.

use kymo_export::ExportFilter;
use kymo_store::{Category, Counter, FrameKind, Name, Nanos, Run, TimeRange};

use super::settings::Settings;
use super::value_kinds::{self, CATEGORIES, Counted};
use super::{periods, sampling};
use crate::words::{self, without_parameters};

/// The start of a device's counter after `device_`, and its item in `AMD_SMI_METRICS`.
const DEVICE_METRICS: [(&str, &str); 11] = [
    ("busy", "busy"),
    ("temp", "temp"),
    ("power", "power"),
    ("memory_usage", "mem_usage"),
    ("vcn_activity", "vcn_activity"),
    ("jpeg_activity", "jpeg_activity"),
    ("sdma_usage", "sdma_usage"),
    ("xgmi", "xgmi"),
    ("pcie", "pcie"),
    ("clock_gfx", "gfx_clock"),
    ("clock_memory", "mem_clock"),
];
/// Each start of a function's name after `pthread_`, and its setting.
pub const LOCKS: [(&str, &str); 4] = [
    ("mutex", "TRACE_THREAD_LOCKS"),
    ("rwlock", "TRACE_THREAD_RW_LOCKS"),
    ("spin", "TRACE_THREAD_SPIN_LOCKS"),
    ("barrier", "TRACE_THREAD_BARRIERS"),
];

/// The items of `ROCM_DOMAINS` that ask for the events of a name, and AMD's category for those
/// events.
fn gpu_domains(
    Name { category, text, .. }: &Name,
) -> Option<(&'static [&'static str], &'static str)> {
    use Category::*;
    Some(match category {
        HipApi if text.starts_with("__hip") => (&["hip_api", "hip_compiler_api"], "rocm_hip_api"),
        HipApi | CudaApi => (&["hip_api", "hip_runtime_api"], "rocm_hip_api"),
        HsaApi => match crate::rocprofv3::hsa_part(text) {
            "amd" => (&["hsa_api", "hsa_amd_ext_api"], "rocm_hsa_api"),
            "image" => (&["hsa_api", "hsa_image_ext_api"], "rocm_hsa_api"),
            "finalizer" => (&["hsa_api", "hsa_finalize_ext_api"], "rocm_hsa_api"),
            _ => (&["hsa_api", "hsa_core_api"], "rocm_hsa_api"),
        },
        Roctx | Nvtx => (&["marker_api", "roctx"], "rocm_marker_api"),
        RocmKernelDispatch | CudaKernelDispatch => (&["kernel_dispatch"], "rocm_kernel_dispatch"),
        RocmMemoryCopy | CudaMemoryCopy => (&["memory_copy"], "rocm_memory_copy"),
        RocmMemoryAllocation | CudaMemoryAllocation => {
            (&["memory_allocation"], "rocm_memory_allocation")
        }
        RocmScratchMemory => (&["scratch_memory"], "rocm_scratch_memory"),
        RocmPageMigration | CudaPageMigration => {
            (&["page_migration", "kfd_events"], "rocm_page_migration")
        }
        Rccl | Nccl => (&["rccl_api"], "rocm_rccl_api"),
        RocDecode => (&["rocdecode_api"], "rocm_rocdecode_api"),
        RocJpeg => (&["rocjpeg_api"], "rocm_rocjpeg_api"),
        HipFile => (&["hipfile_api"], "rocm_hipfile_api"),
        RocShmem => (&["rocshmem_api"], "rocm_rocshmem_api"),
        VaApi => (&["rocdecode_api", "rocjpeg_api"], "vaapi"),
        _ => return None,
    })
}

impl Settings<'_> {
    /// Whether the settings let through an event that belongs to all of these categories.
    fn shows_category(&self, categories: &[&str]) -> bool {
        let names = |setting| {
            categories
                .iter()
                .any(|category| self.lists(setting, category))
        };
        !names("DISABLE_CATEGORIES")
            && (names("ENABLE_CATEGORIES") || self.text("ENABLE_CATEGORIES").is_empty())
    }

    pub fn traces_domain(&self, domains: &[&str]) -> bool {
        self.is_on("USE_ROCM")
            && domains
                .iter()
                .any(|domain| self.lists("ROCM_DOMAINS", domain))
    }

    fn shows_name(&self, name: &Name) -> bool {
        if let Some((domains, category)) = gpu_domains(name) {
            let is_collective = Category::COLLECTIVES.contains(&name.category);
            let is_wanted = self.traces_domain(domains)
                || is_collective && self.is_on("USE_RCCLP")
                || Category::KERNELS.contains(&name.category)
                    && !self.text("ROCM_EVENTS").is_empty();
            let group = if is_collective { "rccl" } else { "rocm" };
            return is_wanted && self.shows_category(&[category, "rocm", group]);
        }
        let switch = match name.category {
            // AMD's outputs have no such categories as that of Python's garbage collections.
            Category::Custom(_) => return false,
            Category::Mpi => Some("USE_MPIP"),
            Category::OpenMp => Some("USE_OMPT"),
            Category::Kokkos => Some("USE_KOKKOSP"),
            Category::Ucx => Some("USE_UCX"),
            Category::Shmem => Some("USE_SHMEM"),
            Category::Pthread if name.text.contains("join") => Some("TRACE_THREAD_JOIN"),
            Category::Pthread if name.text.starts_with("pthread_cond") => {
                Some("TRACE_THREAD_LOCKS")
            }
            Category::Pthread => {
                let rest = name.text.trim_start_matches("pthread_");
                LOCKS
                    .iter()
                    .find(|(start, _)| rest.starts_with(start))
                    .map(|(_, setting)| *setting)
            }
            _ => None,
        };
        switch.is_none_or(|setting| self.is_on(setting))
            && self.shows_category(&[name.category.as_str()])
    }

    fn shows_device_metric(&self, name: &str) -> bool {
        let item = DEVICE_METRICS
            .iter()
            .find(|(start, _)| name.starts_with(start))
            .map_or("all", |(_, item)| item);
        self.is_on("USE_AMD_SMI")
            && ["all", item]
                .iter()
                .any(|listed| self.lists("AMD_SMI_METRICS", listed))
    }

    fn shows_interface(&self, interface: &str) -> bool {
        let names = |event| matches!(value_kinds::event(event), Ok(Counted::Network(network)) if network == interface);
        self.text("NETWORK_INTERFACE") == interface || self.list("PAPI_EVENTS").any(names)
    }

    fn shows_counter(&self, Counter { name, category, .. }: &Counter) -> bool {
        let (is_polled, mut words) = (self.is_on("USE_PROCESS_SAMPLING"), name.split(' '));
        let (is_wanted, group) = match words.next().unwrap_or_default() {
            _ if category == "thread_hardware_counter" => (true, "sampling"),
            "gpu_memory_in_use" => (self.traces_domain(&["memory_allocation"]), "rocm"),
            "network" => (
                words
                    .next()
                    .is_some_and(|interface| self.shows_interface(interface)),
                "process_sampling",
            ),
            "rdma" => return false,
            name if name.starts_with("device_") => (
                is_polled && self.shows_device_metric(&name["device_".len()..]),
                "amd_smi",
            ),
            _ => {
                // `cpu_frequency` is the mean. Of single CPUs, only the chosen are recorded.
                let has_cpus = name != "cpu_frequency" || self.text("SAMPLING_CPUS") == "all";
                (
                    is_polled && self.is_on("CPU_FREQ_ENABLED") && has_cpus,
                    "process_sampling",
                )
            }
        };
        let own = words::items(CATEGORIES)
            .find(|known| name.starts_with(known) && known.starts_with("device_"));
        is_wanted && self.shows_category(&[own.unwrap_or(category), group])
    }

    fn shows_device(&self, id: u32) -> bool {
        let chosen = self.text("SAMPLING_GPUS");
        chosen == "all"
            || words::ids(chosen).is_ok_and(|all| all.iter().any(|range| range.contains(&id)))
    }
}

/// The time range for a delay and a duration in seconds, counted from the start of the program. A
/// duration of zero has no end.
fn window(run: &Run, delay: f64, duration: f64) -> TimeRange {
    let start = run
        .processes
        .iter()
        .map(|process| process.start.0)
        .min()
        .unwrap_or(0);
    let nanoseconds = |seconds| (periods::polled(seconds) * 1e9) as u64;
    let from = start + nanoseconds(delay);
    TimeRange {
        from: Nanos(from),
        to: Nanos(if duration > 0.0 {
            from + nanoseconds(duration)
        } else {
            u64::MAX
        }),
    }
}

/// The filter that the settings ask for. It also gives the run's names and stacks the form that
/// they have in AMD's files.
pub fn of_settings(settings: &Settings, run: &mut Run, keeps_parameters: bool) -> ExportFilter {
    for name in run
        .names
        .iter_mut()
        .filter(|name| name.category == Category::Host && !keeps_parameters)
    {
        name.rename(&without_parameters(name.plain()));
    }
    if !settings.is_on("SAMPLING_INCLUDE_INLINES") {
        let is_own = |kind| kind != FrameKind::Inlined;
        let locations = run
            .stacks
            .locations
            .iter_mut()
            .filter(|location| location.frames.iter().any(|frame| is_own(frame.kind)));
        locations.for_each(|location| location.frames.retain(|frame| is_own(frame.kind)));
    }
    let sampled = settings.number("SAMPLING_DURATION");
    let polled =
        Some(settings.number("PROCESS_SAMPLING_DURATION")).filter(|seconds| *seconds >= 0.0);
    let samples = match settings.shows_category(&[run.sampling.category(), "sampling"]) {
        true => window(run, sampling::delay(settings), sampled),
        false => TimeRange {
            from: Nanos::ZERO,
            to: Nanos::ZERO,
        },
    };
    ExportFilter {
        hidden_names: run
            .names
            .iter()
            .map(|name| !settings.shows_name(name))
            .collect(),
        hidden_counters: run
            .counters
            .iter()
            .map(|counter| !settings.shows_counter(counter))
            .collect(),
        hidden_devices: (0..run.devices.len() as u32)
            .map(|id| !settings.shows_device(id))
            .collect(),
        samples,
        readings: window(
            run,
            settings.number("PROCESS_SAMPLING_DELAY"),
            polled.unwrap_or(sampled),
        ),
        has_states: settings.is_on("USE_SAMPLING") && settings.is_on("SAMPLING_REALTIME"),
        has_annotations: settings.is_on("PERFETTO_ANNOTATIONS"),
        ..ExportFilter::default()
    }
}
