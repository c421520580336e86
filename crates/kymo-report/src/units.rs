//! Sizes, times and counts, as people write and read them.

/// A duration in the largest unit that fits, such as `1.25 ms`.
pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"])
}

/// A size in the largest binary unit that fits, such as `4.00 KiB`.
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

/// A number with commas between the thousands.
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
