//! Sizes, times and counts, as people write and read them.

/// A size such as `500M`, `1.5GiB` or `4096`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let power = ["", "k", "m", "g", "t"].iter().position(|prefix| {
        unit.strip_prefix(prefix)
            .is_some_and(|rest| ["", "b", "ib"].contains(&rest))
    });
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(it, power)| it * 1024f64.powi(power as i32));
    let bytes = bytes
        .filter(|bytes| *bytes >= 1.0)
        .ok_or("write a size above zero, such as 500M or 20G")?;
    Ok(bytes as u64)
}

/// Seconds, as nanoseconds.
pub fn parse_seconds(text: &str) -> Result<u64, String> {
    let seconds = text
        .parse::<f64>()
        .ok()
        .filter(|it| it.is_finite() && *it >= 0.0);
    Ok(
        (seconds.ok_or("write seconds from the start of the run, such as 1.5")? * 1e9).round()
            as u64,
    )
}

pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"])
}

pub fn size(bytes: u64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// A counter's value.
pub fn quantity(value: f64, unit: &str) -> String {
    let whole = value.round() as u64;
    match unit {
        "" => number(value),
        unit if value < 0.0 => format!("-{}", quantity(-value, unit)),
        "B" => size(whole),
        "B/s" => size(whole) + "/s",
        "GT/s" => format!("{value:.1} {unit}"),
        "ns" => duration(whole),
        "Hz" => scaled(whole, 1000.0, &["Hz", "kHz", "MHz", "GHz"]),
        unit if value >= 10.0 => format!("{} {}", count(whole), crate::terminal::printable(unit)),
        unit => format!("{} {}", number(value), crate::terminal::printable(unit)),
    }
}

/// A value that has no unit.
pub fn number(value: f64) -> String {
    if value >= 1000.0 || value >= 0.0 && value.fract() == 0.0 {
        count(value.round() as u64)
    } else {
        format!("{value:.3}")
    }
}

fn scaled(value: u64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len())
        .take_while(|power| value as f64 >= step.powi(*power as i32))
        .count();
    let value = value as f64 / step.powi(power as i32);
    let decimals = if power == 0 || value >= 100.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {}", units[power])
}

pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_the_usual_spellings() {
        for text in ["1536K", "1.5M", "1.5 MiB", "1.5mb", "1572864", "1572864B"] {
            assert_eq!(parse_size(text), Ok(1536 << 10), "{text}");
        }
        for text in ["", "0", "-1M", "M", "1X", "nan", "inf", "1e3"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [7, 1234, 56_780_000, 4_000_000_000_000].map(duration),
            ["7 ns", "1.23 µs", "56.8 ms", "4000 s"]
        );
        assert_eq!(count(11_405_073), "11,405,073");
        let values = [
            (0.43, ""),
            (-3.0, "W"),
            (0.5, "%"),
            (71.6, "%"),
            (-2048.0, "B"),
        ];
        let shown = values.map(|(value, unit)| quantity(value, unit));
        assert_eq!(shown, ["0.430", "-3 W", "0.500 %", "72 %", "-2.00 KiB"]);
    }
}
