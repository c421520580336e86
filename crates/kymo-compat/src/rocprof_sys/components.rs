//! Translates *components*, which are what a profile of rocprofiler-systems measures in each
//! region, such as elapsed time or page faults.

use super::settings::Settings;
use super::value_kinds::{self, Counted};
use crate::words::nearest;

const SETTING: &str = "TIMEMORY_COMPONENTS";
/// What a component needs if it stands for the events of `PAPI_EVENTS`.
const EVENTS: &str = "events";

pub struct Component {
    pub name: &'static str,
    /// The value of `--region-metrics` that it needs.
    needs: &'static str,
    pub description: &'static str,
}

const fn component(
    name: &'static str,
    needs: &'static str,
    description: &'static str,
) -> Component {
    Component {
        name,
        needs,
        description,
    }
}

/// The components that Kymo can measure.
pub const MEASURED: [Component; 13] = [
    component("wall_clock", "", "Elapsed time"),
    component("trip_count", "", "Calls"),
    component("thread_cpu_clock", "cpu-time", "The thread's CPU time"),
    component("cpu_clock", "cpu-time", "The same"),
    component(
        "cpu_util",
        "cpu-time",
        "The thread's CPU time, in percent of the elapsed time",
    ),
    component(
        "user_clock",
        "user-time",
        "The thread's CPU time outside the kernel",
    ),
    component(
        "system_clock",
        "system-time",
        "The thread's CPU time inside the kernel",
    ),
    component(
        "page_rss",
        "resident-memory",
        "The growth of the process's resident size",
    ),
    component(
        "virtual_memory",
        "virtual-memory",
        "The growth of the process's address space",
    ),
    component(
        "peak_rss",
        "peak-memory",
        "The growth of the process's peak resident size",
    ),
    component("page_faults", "page-faults", "The thread's page faults"),
    component(
        "papi_array",
        EVENTS,
        "The events of PAPI_EVENTS, with a file for each",
    ),
    component("papi_vector", EVENTS, "The same"),
];

fn chosen<'a>(settings: &'a Settings) -> impl Iterator<Item = &'static Component> + 'a {
    MEASURED
        .iter()
        .filter(|component| settings.is_on("PROFILE") && settings.lists(SETTING, component.name))
}

/// Kymo's names for the events of `PAPI_EVENTS` that the CPU counts.
pub fn cpu_events(settings: &Settings) -> Vec<String> {
    let own = |name| match value_kinds::event(name) {
        Ok(Counted::Cpu(name)) => Some(name),
        _ => None,
    };
    settings.list("PAPI_EVENTS").filter_map(own).collect()
}

/// The names of the profiles to write.
pub fn metrics(settings: &Settings) -> Vec<String> {
    let names = |component: &Component| {
        if component.needs == EVENTS {
            cpu_events(settings)
        } else {
            vec![component.name.into()]
        }
    };
    // In a region, Kymo counts this event in a way of its own.
    chosen(settings)
        .flat_map(names)
        .map(|metric| metric.replace("page-faults", "page_faults"))
        .collect()
}

/// The flags of `kymo run` that measure the chosen components.
pub fn flags(settings: &Settings) -> Vec<String> {
    for name in settings.list(SETTING) {
        if !MEASURED
            .iter()
            .any(|component| component.name.eq_ignore_ascii_case(name))
        {
            let near = nearest(name, MEASURED.iter().map(|component| component.name));
            settings.notice(
                SETTING,
                &format!("Kymo does not measure {name}. The nearest is {near}"),
            );
        }
    }
    let needs = |component: &Component| match component.needs {
        "" => Vec::new(),
        EVENTS => cpu_events(settings),
        metric => vec![metric.into()],
    };
    chosen(settings)
        .flat_map(needs)
        .map(|metric| format!("--region-metrics={metric}"))
        .collect()
}
