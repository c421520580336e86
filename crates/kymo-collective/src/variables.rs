//! Reads the environment variables by which AMD's library RCCL sets the same tiers (algorithms),
//! so that a job script that is tuned for RCCL means the same here.

use crate::operation::Collective;
use crate::policy::Policy;

const PREFIX: &str = "NCCL_GIN_ANVIL_";

/// Gives the value of an environment variable by its name.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The policy that the variables set, and a warning for each value that does not mean what it
/// seems to.
pub fn policy_from_variables(collective: Collective, lookup: Lookup) -> (Policy, Vec<String>) {
    let mut warnings = Vec::new();
    let mut number = |name: &str| read_number(name, collective, lookup, &mut warnings);
    let shared = Policy {
        global_threshold: number("SDMA_THRESHOLD"),
        ..Policy::default()
    };
    let policy = match collective {
        Collective::Broadcast => Policy {
            threshold: number("SDMA_THRESHOLD_BROADCAST"),
            ll_max: number("BCAST_LL_MAX_BYTES"),
            scatter_min: number("BCAST_SCATTER_AG_MIN_BYTES"),
            ring_min: number("BCAST_RING_MIN_BYTES"),
            ring_chunks: number("BCAST_RING_CHUNKS"),
            ring_blocks: number("BCAST_RING_CTAS"),
            blocks: number("BCAST_CTAS"),
            ..shared
        },
        Collective::AllGather => Policy {
            threshold: number("SDMA_THRESHOLD_ALLGATHER"),
            blocks: number("SDMA_ALLGATHER_CTAS").or_else(|| number("AG_CTAS")),
            ..shared
        },
    };
    (policy, warnings)
}

/// Whether ranks test their connections before the first operation.
pub fn wants_self_test(lookup: Lookup) -> bool {
    lookup(&format!("{PREFIX}SDMA_CONN_CHECK")).is_none_or(|value| value.trim() != "0")
}

fn read_number(
    name: &str,
    collective: Collective,
    lookup: Lookup,
    warnings: &mut Vec<String>,
) -> Option<u64> {
    let name = format!("{PREFIX}{name}");
    let text = lookup(&name).filter(|text| !text.is_empty())?;
    let value = match split_size(text.trim()) {
        Some((number, unit)) if unit > 1 && collective == Collective::AllGather => {
            warnings.push(format!(
                "{name}={text} counts as {number}, as in RCCL's AllGather. Write the bytes out"
            ));
            Some(number)
        }
        Some((number, unit)) => number.checked_mul(unit),
        None => None,
    };
    if value.is_none() {
        warnings.push(format!(
            "{name}={text} is ignored. Write a whole number, such as 4096"
        ));
    }
    value
}

/// Splits a size such as `64K` into its number and the bytes of its unit.
fn split_size(text: &str) -> Option<(u64, u64)> {
    let suffix = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let digits = &text[..text.len() - suffix.len()];
    let unit = match suffix {
        "" => 1,
        "K" | "k" => 1 << 10,
        "M" | "m" => 1 << 20,
        "G" | "g" => 1 << 30,
        _ => return None,
    };
    Some((digits.parse().ok()?, unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The global threshold that `text` sets, and the number of warnings.
    fn read(collective: Collective, text: &str) -> (Option<u64>, usize) {
        let lookup = |name: &str| name.ends_with("THRESHOLD").then(|| text.into());
        let (policy, warnings) = policy_from_variables(collective, &lookup);
        (policy.global_threshold, warnings.len())
    }

    #[test]
    fn a_broadcast_takes_suffixes() {
        assert_eq!(read(Collective::Broadcast, "0"), (Some(0), 0));
        assert_eq!(read(Collective::Broadcast, "64k"), (Some(65536), 0));
        assert_eq!(read(Collective::Broadcast, "8G"), (Some(8 << 30), 0));
    }

    #[test]
    fn an_allgather_drops_the_suffix_with_a_warning() {
        assert_eq!(read(Collective::AllGather, "64K"), (Some(64), 1));
    }

    #[test]
    fn what_is_no_size_counts_as_unset() {
        assert_eq!(read(Collective::Broadcast, ""), (None, 0));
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
    }
}
