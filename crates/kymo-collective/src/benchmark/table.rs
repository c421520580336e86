//! Prints the benchmark's results in the layout of NVIDIA's nccl-tests, column for column, so that
//! scripts which read that table read this one too.

use crate::benchmark::flags::NcclTestsFlags;
use crate::benchmark::results::{PlacementResult, Row, Totals};
use crate::benchmark::sweep::Sweep;
use crate::group::RankLocation;
use crate::operation::Collective;
use crate::policy::Policy;

const COLUMN_HEADINGS: &str = "\
#
#                                                              out-of-place                       in-place          
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong 
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)         
";
const ABSENT: &str = "N/A";
/// A list of sizes in no order could change tier at every one.
const MAX_LISTED_TIERS: usize = 8;

/// All lines above the first row: the settings, the tiers, the ranks and the columns' headings.
pub fn header(
    sweep: &Sweep,
    policy: &Policy,
    flags: &NcclTestsFlags,
    ranks: &[RankLocation],
) -> String {
    let mut text = format!(
        "# {} ranks: {} warmup iters: {} iters: {} agg iters: {} validation: {}\n# Tiers: \
         {}\n#\n# Using devices\n",
        sweep.collective.name(),
        sweep.ranks,
        flags.warmup_iters,
        flags.iters,
        flags.agg_iters,
        flags.check,
        tier_changes(sweep, policy).join(", "),
    );
    for (rank, RankLocation { pid, device }) in ranks.iter().enumerate() {
        text += &format!("#  Rank {rank:2} Pid {pid:6} on {device}\n");
    }
    text + COLUMN_HEADINGS
}

/// Words such as "flat from 524288" for each size at which another tier takes over.
fn tier_changes(sweep: &Sweep, policy: &Policy) -> Vec<String> {
    let element_bytes = sweep.element_types[0].bytes;
    let mut changes = Vec::new();
    let mut last_tier = None;
    for size in &sweep.sizes {
        let elements = sweep.input_elements(*size, element_bytes);
        let tier = policy
            .plan(sweep.collective, elements, element_bytes, sweep.ranks)
            .tier;
        if last_tier != Some(tier) && changes.len() < MAX_LISTED_TIERS {
            changes.push(format!("{} from {size}", tier.name()));
        }
        last_tier = Some(tier);
    }
    changes
}

pub fn row_line(row: &Row) -> String {
    format!(
        "{:>12}  {:>12}  {:>8}    none  {:>6}{}{}\n",
        row.size,
        row.count,
        row.element_type,
        row.root,
        placement_cells(row.out_of_place),
        placement_cells(row.in_place)
    )
}

fn placement_cells(result: Option<PlacementResult>) -> String {
    let Some(PlacementResult { speed, wrong }) = result else {
        return format!("  {ABSENT:>7}  {ABSENT:>6}  {ABSENT:>6}  {ABSENT:>6}");
    };
    let wrong = match wrong {
        None => ABSENT.into(),
        Some(count @ ..1_000_000) => count.to_string(),
        Some(count) => fitted(count as f64, 6),
    };
    format!(
        "  {:>7}  {:>6}  {:>6}  {wrong:>6}",
        fitted(speed.time_us, 7),
        fitted(speed.algbw, 6),
        fitted(speed.busbw, 6)
    )
}

/// The line that AMD's rccl-tests print for the time by the GPU's clock, if the row has that time.
pub fn device_line(row: &Row, collective: Collective) -> Option<String> {
    let device = row.device?;
    // rccl-tests call AllGather's tiers LSA and SDMA.
    let (name, tier) = match (collective, row.tier) {
        (Collective::Broadcast, _) => ("bcast", ""),
        (Collective::AllGather, "direct") => ("ag", "tier LSA  "),
        (Collective::AllGather, _) => ("ag", "tier SDMA  "),
    };
    Some(format!(
        "#[{name}-devtime] size {} B  {tier}ctas {}  loop {} skip {}  devtime {:.2} us  algbw {:.2} GB/s  busbw {:.2} GB/s\n",
        row.size,
        device.blocks,
        device.timed_rounds,
        device.skipped_rounds,
        device.speed.time_us,
        device.speed.algbw,
        device.speed.busbw
    ))
}

/// The lines after the last row. `wanted_busbw` is the bandwidth that the user asks for, if any.
pub fn footer(totals: &Totals, collective: Collective, wanted_busbw: Option<f64>) -> String {
    let verdict = |has_passed| if has_passed { "OK" } else { "FAILED" };
    format!(
        "# Out of bounds values : {} {}\n# Avg bus bandwidth    : {} {}\n#\n# Collective test concluded: {}\n",
        totals.failed_checks,
        verdict(totals.failed_checks == 0),
        six_digits(totals.mean_busbw()),
        wanted_busbw.map_or("", |wanted| verdict(totals.reaches(wanted))),
        collective.name(),
    )
}

/// A number in at most `width` characters: with up to two decimals, or else with an exponent.
fn fitted(value: f64, width: usize) -> String {
    for decimals in [2, 1, 0] {
        let text = format!("{value:.decimals$}");
        if text.len() <= width {
            return text;
        }
    }
    let power = value.log10().floor();
    // The first digit, the point and "e+NN" take six characters.
    let decimals = width.saturating_sub(6);
    format!("{:.decimals$}e+{power:02}", value / 10f64.powf(power))
}

/// A number with six significant digits, as C's `%g` prints those of a usual size.
fn six_digits(value: f64) -> String {
    let decimals = (5.0 - value.log10().floor()).clamp(0.0, 12.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 {
        return text;
    }
    text.trim_end_matches('0').trim_end_matches('.').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_give_up_decimals_to_keep_their_columns() {
        assert_eq!(
            [0.004, 999.994, 1234.56, 123456.7, 2.4e7].map(|value| fitted(value, 6)),
            ["0.00", "999.99", "1234.6", "123457", "2e+07"]
        );
        assert_eq!(fitted(2.4e7, 7), "2.4e+07");
    }

    #[test]
    fn the_mean_bandwidth_has_six_digits_and_no_trailing_zeros() {
        assert_eq!(
            [0.0, 12.5, 373.123456, 0.001234567].map(six_digits),
            ["0", "12.5", "373.123", "0.00123457"]
        );
    }
}
