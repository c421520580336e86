//! Translates the sampling settings of rocprofiler-systems. That tool can have three *triggers* of
//! samples at once: CPU time, real time, and the overflow of a counter. Kymo has one.

use anyhow::{Result, bail};

use super::settings::Settings;
use super::value_kinds::{self, Counted};

/// The trigger that Kymo follows, as the word in the names of its settings.
fn trigger(settings: &Settings) -> &'static str {
    let is_on = |text: &&str| settings.is_on(&format!("SAMPLING_{text}"));
    ["OVERFLOW", "CPUTIME", "REALTIME"]
        .into_iter()
        .find(is_on)
        .unwrap_or("CPUTIME")
}

/// The name of the setting that gives `what`: the trigger's own, if that has a value.
fn setting_for(settings: &Settings, trigger: &str, what: &str) -> String {
    let own = format!("SAMPLING_{trigger}_{what}");
    let has_value = settings.is_set(&own) && settings.text(&own).starts_with(|sign| sign != '-');
    if has_value {
        own
    } else {
        format!("SAMPLING_{what}")
    }
}

pub fn has_cpu_clock(settings: &Settings) -> bool {
    trigger(settings) == "CPUTIME"
}

/// The seconds before the first sample.
pub fn delay(settings: &Settings) -> f64 {
    settings.number(&setting_for(settings, trigger(settings), "DELAY"))
}

/// The sampling flags of `kymo run`.
pub fn flags(settings: &Settings) -> Result<Vec<String>> {
    if !settings.is_on("USE_SAMPLING") {
        return Ok(vec!["--no-sample".into()]);
    }
    let trigger = trigger(settings);
    for other in ["CPUTIME", "REALTIME"]
        .into_iter()
        .filter(|other| *other != trigger)
    {
        let differs = ["FREQ", "DELAY", "TIDS"].into_iter().any(|what| {
            let [a, b] =
                [trigger, other].map(|chosen| settings.text(&setting_for(settings, chosen, what)));
            a != b
        });
        let name = format!("SAMPLING_{other}");
        if settings.is_on(&name) && (differs || trigger == "OVERFLOW") {
            settings.notice(
                &name,
                &format!("Kymo has one trigger, which follows SAMPLING_{trigger}"),
            );
        }
    }
    let name = setting_for(settings, trigger, "FREQ");
    let rate = settings.number(&name);
    if rate <= 0.0 {
        bail!(
            "{}: write a rate above 0, not {rate}",
            settings.place(&name)
        );
    }
    let mut flags = if trigger == "OVERFLOW" {
        let event = value_kinds::event(settings.text("SAMPLING_OVERFLOW_EVENT"));
        let Counted::Cpu(event) = settings.blame("SAMPLING_OVERFLOW_EVENT", event)? else {
            bail!(
                "{}: write an event of the CPU",
                settings.place("SAMPLING_OVERFLOW_EVENT")
            );
        };
        vec![
            format!("--sample-event={event}"),
            format!("--sample-period={}", rate.ceil()),
        ]
    } else {
        let possible = rate
            .round()
            .clamp(1.0, kymo_linux::perf::max_frequency().into());
        if possible != rate {
            settings.notice(
                &name,
                &format!("the nearest rate that Kymo can take here is {possible} Hz"),
            );
        }
        vec![format!("--frequency={possible}")]
    };
    let threads = settings.text(&setting_for(settings, trigger, "TIDS"));
    flags.extend((!threads.is_empty()).then(|| format!("--sample-threads={threads}")));
    Ok(flags)
}
