//! Reads the values of the flags in `recording.rs` that are more than a number or a name.
//! Each error says what to write instead.

use std::str::FromStr;

use kymo_input::range_list::RangeSyntax;
use kymo_linux::host::online_cpus;
use kymo_linux::perf::{DEFAULT_FREQUENCY, STACK_BYTES, max_frequency};

use crate::values::parse_size;

/// Reads a sampling rate in Hz that this machine's kernel allows.
pub(crate) fn parse_frequency(text: &str) -> Result<u32, String> {
    frequency_up_to(text, max_frequency())
}

fn frequency_up_to(text: &str, max: u32) -> Result<u32, String> {
    let wanted = text.parse::<f64>().ok().filter(|rate| !rate.is_nan());
    let nearest = wanted.unwrap_or(DEFAULT_FREQUENCY.into());
    let nearest = nearest.round().clamp(1.0, max.into());
    if wanted == Some(nearest) {
        return Ok(nearest as u32);
    }
    Err(format!(
        "this machine samples at whole rates from 1 to {max} Hz (kernel.perf_event_max_sample_rate). \
         Use {nearest}, or --no-sample for none"
    ))
}

/// Reads how many bytes of the stack come with each sample.
pub(crate) fn parse_stack_copy(text: &str) -> Result<usize, String> {
    let bytes = parse_size(text)? as usize;
    if STACK_BYTES.contains(&bytes) {
        return Ok(bytes);
    }
    Err(format!(
        "write a size from {}K to {}K",
        STACK_BYTES.start() >> 10,
        STACK_BYTES.end() >> 10
    ))
}

/// Reads a percentage, as a share from 0 to 1.
pub(crate) fn parse_budget(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(percent) if percent > 0.0 && percent <= 100.0 => Ok(percent / 100.0),
        _ => Err("write a percentage above 0 and up to 100, such as 5".into()),
    }
}

/// Reads a list of events or metrics. A comma between slashes belongs to its event, as in
/// `cpu/event=0x3c,edge/`.
pub(crate) fn parse_list<T: FromStr<Err = String>>(list: &str) -> Result<Vec<T>, String> {
    let mut values = Vec::new();
    for name in split_outside_slashes(list) {
        let value = name.trim().parse();
        values.push(value.map_err(|error| format!("{name:?}: {error}"))?);
    }
    Ok(values)
}

fn split_outside_slashes(list: &str) -> impl Iterator<Item = &str> {
    let mut is_between_slashes = false;
    list.split(move |character| {
        if character == '/' {
            is_between_slashes = !is_between_slashes;
        }
        character == ',' && !is_between_slashes
    })
}

/// Reads a list of CPUs such as `0,4-7`, all of which this machine must have.
pub(crate) fn parse_cpus(list: &str) -> Result<Vec<u32>, String> {
    cpus_among(list, &online_cpus())
}

fn cpus_among(list: &str, online: &[u32]) -> Result<Vec<u32>, String> {
    let advice = || {
        let last = online.last().unwrap_or(&0);
        format!("write CPUs such as 0,2-3. This machine's go up to {last}")
    };
    let mut cpus = Vec::new();
    for range in RangeSyntax::IDS.parse_list(list).map_err(|_| advice())? {
        for cpu in range {
            if !online.contains(&cpu) {
                return Err(advice());
            }
            cpus.push(cpu);
        }
    }
    Ok(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_rate_is_told_the_nearest_good_one() {
        assert_eq!(frequency_up_to("2e3", 5000), Ok(2000));
        for (text, nearest) in [("9999", 5000), ("-3", 1), ("99.6", 100), ("nan", 1000)] {
            let error = frequency_up_to(text, 5000).unwrap_err();
            assert!(error.contains(&format!("Use {nearest},")), "{error}");
        }
    }

    #[test]
    fn a_copy_of_the_stack_must_fit_a_record_of_perf() {
        assert_eq!(parse_stack_copy("63K"), Ok(64_512));
        assert_eq!(
            parse_stack_copy("64K").unwrap_err(),
            "write a size from 4K to 63K"
        );
    }

    #[test]
    fn a_budget_is_a_percentage_above_zero() {
        assert_eq!(parse_budget("25%"), Ok(0.25));
        assert_eq!(parse_budget("100"), Ok(1.0));
        for text in ["0", "101", "nan", ""] {
            assert!(parse_budget(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_comma_between_slashes_does_not_part_events() {
        let names = Vec::from_iter(split_outside_slashes("cycles,cpu/event=0x3c,edge/,r01"));
        assert_eq!(names, ["cycles", "cpu/event=0x3c,edge/", "r01"]);
    }

    #[test]
    fn every_listed_cpu_must_be_online() {
        let online = [0, 1, 2, 5];
        assert_eq!(cpus_among("5,0-2", &online), Ok(vec![5, 0, 1, 2]));
        for list in ["2-5", "2-1", "", "0-4294967295"] {
            assert!(
                cpus_among(list, &online).unwrap_err().ends_with("up to 5"),
                "{list}"
            );
        }
    }
}
