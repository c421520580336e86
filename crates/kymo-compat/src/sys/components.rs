//! What a profile measures in each region: timemory's components.

use super::kinds::{self, Counted};
use super::settings::Settings;
use crate::words::nearest;

const SETTING: &str = "TIMEMORY_COMPONENTS";
/// For the events of `PAPI_EVENTS`.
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
        .filter(|it| settings.is_on("PROFILE") && settings.lists(SETTING, it.name))
}

/// Kymo's names for those of `PAPI_EVENTS` that the CPU counts.
pub fn cpu_events(settings: &Settings) -> Vec<String> {
    let own = |name| match kinds::event(name) {
        Ok(Counted::Cpu(name)) => Some(name),
        _ => None,
    };
    settings.list("PAPI_EVENTS").filter_map(own).collect()
}

/// The names of the profiles to write.
pub fn metrics(settings: &Settings) -> Vec<String> {
    let names = |it: &Component| {
        if it.needs == EVENTS {
            cpu_events(settings)
        } else {
            vec![it.name.into()]
        }
    };
    // In a region, Kymo counts this event in a way of its own.
    chosen(settings)
        .flat_map(names)
        .map(|it| it.replace("page-faults", "page_faults"))
        .collect()
}

/// Those of `kymo run`.
pub fn flags(settings: &Settings) -> Vec<String> {
    for name in settings.list(SETTING) {
        if !MEASURED.iter().any(|it| it.name.eq_ignore_ascii_case(name)) {
            let near = nearest(name, MEASURED.iter().map(|it| it.name));
            settings.notice(
                SETTING,
                &format!("Kymo does not measure {name}. The nearest is {near}"),
            );
        }
    }
    let needs = |it: &Component| match it.needs {
        "" => Vec::new(),
        EVENTS => cpu_events(settings),
        metric => vec![metric.into()],
    };
    chosen(settings)
        .flat_map(needs)
        .map(|it| format!("--region-metrics={it}"))
        .collect()
}
