//! Reads the sizes and times that several commands' flags take. Each error says what to write.

/// The prefixes of units of size, in the order of their powers of 1024.
const SIZE_PREFIXES: [&str; 5] = ["", "k", "m", "g", "t"];

/// Reads a size such as `500M`, `1.5GiB` or `4096`, as bytes. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b'));
    let prefix = prefix.unwrap_or(&unit);
    if let Some(power) = SIZE_PREFIXES.iter().position(|known| *known == prefix)
        && let Ok(number) = number.trim().parse::<f64>()
    {
        let bytes = number * 1024f64.powi(power as i32);
        if bytes >= 1.0 {
            return Ok(bytes as u64);
        }
    }
    Err("write a size above zero, such as 500M or 20G".into())
}

/// Reads a number of seconds such as `1.5`, as nanoseconds.
pub fn parse_seconds(text: &str) -> Result<u64, String> {
    match text.parse::<f64>() {
        Ok(seconds) if seconds.is_finite() && seconds >= 0.0 => Ok((seconds * 1e9).round() as u64),
        _ => Err("write seconds from the start of the run, such as 1.5".into()),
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
    fn seconds_are_rounded_to_nanoseconds() {
        assert_eq!(parse_seconds("0.3"), Ok(300_000_000));
        assert_eq!(parse_seconds("0"), Ok(0));
        for text in ["-1", "inf", "nan", "1s"] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }
}
