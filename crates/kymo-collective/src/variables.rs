//! RCCL's environment variables.

use crate::{Collective, Settings};

const PREFIX: &str = "NCCL_GIN_ANVIL_";

/// Also returns a warning for each value that does not mean what it seems to.
pub fn from_variables(
    collective: Collective,
    variable: impl Fn(&str) -> Option<String>,
) -> (Settings, Vec<String>) {
    let mut warnings = Vec::new();
    let mut number = |name: &str| {
        let name = format!("{PREFIX}{name}");
        let text = variable(&name).filter(|it| !it.is_empty())?;
        let (digits, suffix) = text.trim().split_at(
            text.trim()
                .find(|it: char| !it.is_ascii_digit())
                .unwrap_or(text.trim().len()),
        );
        let power = ["", "K", "M", "G"]
            .iter()
            .position(|it| it.eq_ignore_ascii_case(suffix));
        let value = digits
            .parse::<u64>()
            .ok()
            .zip(power)
            .and_then(|(number, power)| {
                if power > 0 && collective == Collective::AllGather {
                    warnings.push(format!(
                    "{name}={text} counts as {number}, as in RCCL's AllGather. Write the bytes out"
                ));
                    return Some(number);
                }
                number.checked_mul(1 << (10 * power))
            });
        warnings.extend(
            value
                .is_none()
                .then(|| format!("{name}={text} is ignored. Write a whole number, such as 4096")),
        );
        value
    };
    let shared = Settings {
        global_threshold: number("SDMA_THRESHOLD"),
        ..Settings::default()
    };
    let settings = match collective {
        Collective::Broadcast => Settings {
            threshold: number("SDMA_THRESHOLD_BROADCAST"),
            ll_max: number("BCAST_LL_MAX_BYTES"),
            scatter_min: number("BCAST_SCATTER_AG_MIN_BYTES"),
            ring_min: number("BCAST_RING_MIN_BYTES"),
            ring_chunks: number("BCAST_RING_CHUNKS"),
            ring_blocks: number("BCAST_RING_CTAS"),
            blocks: number("BCAST_CTAS"),
            ..shared
        },
        Collective::AllGather => Settings {
            threshold: number("SDMA_THRESHOLD_ALLGATHER"),
            blocks: number("SDMA_ALLGATHER_CTAS").or_else(|| number("AG_CTAS")),
            ..shared
        },
    };
    (settings, warnings)
}

/// Whether ranks test their connections first.
pub fn wants_self_test(variable: impl Fn(&str) -> Option<String>) -> bool {
    variable(&format!("{PREFIX}SDMA_CONN_CHECK")).is_none_or(|it| it.trim() != "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_no_size_counts_as_unset() {
        let read = |collective, text: &str| {
            let (settings, warnings) = from_variables(collective, |name| {
                name.ends_with("THRESHOLD").then(|| text.into())
            });
            (settings.global_threshold, warnings.len())
        };
        assert_eq!(
            ["0", "64k", "8G", ""].map(|it| read(Collective::Broadcast, it)),
            [
                (Some(0), 0),
                (Some(65536), 0),
                (Some(8 << 30), 0),
                (None, 0)
            ]
        );
        for text in [
            "-1",
            "many",
            "1.5M",
            "é",
            "99999999999999999999",
            "99999999999999G",
        ] {
            assert_eq!(read(Collective::Broadcast, text), (None, 1), "{text}");
        }
        assert_eq!(read(Collective::AllGather, "64K"), (Some(64), 1));
    }
}
