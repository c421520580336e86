//! The results, in the table of nccl-tests and as JSON.

use kymo_collective::{Collective, Measurement, Rounds};
use serde::Serialize;

pub const HEADING: &str = "\
#
#                                                              out-of-place                       in-place          
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong 
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)         
";

#[derive(Clone, Copy, Serialize)]
pub struct Cell {
    pub time_us: f64,
    pub algbw: f64,
    pub busbw: f64,
    /// `None` if it was not checked.
    pub wrong: Option<u64>,
}

impl Cell {
    /// `average` is nccl-tests' `-a`.
    pub fn new(
        collective: Collective,
        size: u64,
        all: &[Measurement],
        average: u8,
        is_checked: bool,
    ) -> Self {
        let (times, ranks) = (all.iter().map(|it| it.seconds), all.len() as f64);
        let seconds = match average {
            0 => all[0].seconds,
            1 => times.sum::<f64>() / ranks,
            2 => times.fold(f64::INFINITY, f64::min),
            _ => times.fold(0.0, f64::max),
        };
        let wrong = is_checked.then(|| all.iter().map(|it| it.wrong_elements).sum());
        Self {
            wrong,
            ..Self::timed(collective, size, ranks, seconds)
        }
    }

    fn timed(collective: Collective, size: u64, ranks: f64, seconds: f64) -> Self {
        let algbw = size as f64 / seconds.max(1e-12) / 1e9;
        let busbw = algbw
            * if collective == Collective::AllGather {
                (ranks - 1.0) / ranks
            } else {
                1.0
            };
        Self {
            time_us: seconds * 1e6,
            algbw,
            busbw,
            wrong: None,
        }
    }
}

/// The slowest rank's time by its GPU's clock.
#[derive(Clone, Copy, Serialize)]
pub struct DeviceCell {
    pub time_us: f64,
    pub algbw: f64,
    pub busbw: f64,
    blocks: u32,
    r#loop: u32,
    skip: u32,
}

impl DeviceCell {
    pub fn new(
        collective: Collective,
        size: u64,
        all: &[Measurement],
        rounds: Rounds,
    ) -> Option<Self> {
        let times = all.iter().filter_map(|it| it.on_device);
        let slowest = times.max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
        let Cell {
            time_us,
            algbw,
            busbw,
            ..
        } = Cell::timed(collective, size, all.len() as f64, slowest.seconds);
        Some(Self {
            time_us,
            algbw,
            busbw,
            blocks: slowest.blocks,
            r#loop: rounds.timed,
            skip: rounds.skipped,
        })
    }
}

#[derive(Serialize)]
pub struct Row {
    pub size: u64,
    pub count: u64,
    pub r#type: &'static str,
    /// -1 if there is none.
    pub root: i64,
    pub tier: &'static str,
    pub blocks: u32,
    pub out_of_place: Option<Cell>,
    pub in_place: Option<Cell>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceCell>,
}

/// With as many of two decimals as fit, or else an exponent.
fn fitted(value: f64, width: usize) -> String {
    let plain = [2, 1, 0]
        .map(|decimals| format!("{value:.decimals$}"))
        .into_iter()
        .find(|it| it.len() <= width);
    plain.unwrap_or_else(|| {
        let power = value.log10().floor();
        format!(
            "{:.*}e+{power:02}",
            width.saturating_sub(6),
            value / 10f64.powf(power)
        )
    })
}

/// As C's `%g` prints numbers of a usual size.
fn significant(value: f64) -> String {
    let decimals = (5.0 - value.log10().floor()).clamp(0.0, 12.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 {
        text
    } else {
        text.trim_end_matches('0').trim_end_matches('.').into()
    }
}

impl Row {
    pub fn cells(&self) -> impl Iterator<Item = Cell> + use<> {
        [self.out_of_place, self.in_place].into_iter().flatten()
    }

    /// That of rccl-tests, which call AllGather's tiers LSA and SDMA.
    pub fn device_line(&self, collective: Collective) -> Option<String> {
        let DeviceCell {
            time_us,
            algbw,
            busbw,
            blocks,
            r#loop: timed,
            skip,
        } = self.device?;
        let (name, tier) = match (collective, self.tier) {
            (Collective::Broadcast, _) => ("bcast", ""),
            (_, "direct") => ("ag", "tier LSA  "),
            _ => ("ag", "tier SDMA  "),
        };
        Some(format!(
            "#[{name}-devtime] size {} B  {tier}ctas {blocks}  loop {timed} skip {skip}  devtime {time_us:.2} us  algbw {algbw:.2} GB/s  busbw {busbw:.2} GB/s\n",
            self.size
        ))
    }

    pub fn line(&self) -> String {
        let absent = || String::from("N/A");
        let cell = |it: Option<Cell>| {
            let [time, algbw, busbw, wrong] = it.map_or([(); 4].map(|()| absent()), |it| {
                let wrong = it.wrong.map_or_else(absent, |it| {
                    if it < 1_000_000 {
                        it.to_string()
                    } else {
                        fitted(it as f64, 6)
                    }
                });
                [
                    fitted(it.time_us, 7),
                    fitted(it.algbw, 6),
                    fitted(it.busbw, 6),
                    wrong,
                ]
            });
            format!("  {time:>7}  {algbw:>6}  {busbw:>6}  {wrong:>6}")
        };
        let Self {
            size,
            count,
            r#type: kind,
            root,
            ..
        } = self;
        format!(
            "{size:>12}  {count:>12}  {kind:>8}    none  {root:>6}{}{}\n",
            cell(self.out_of_place),
            cell(self.in_place)
        )
    }
}

#[derive(Default)]
pub struct Totals {
    pub failed_checks: u64,
    busbw: f64,
    cells: u64,
}

impl Totals {
    pub fn add(&mut self, row: &Row) {
        for cell in row.cells() {
            self.failed_checks += u64::from(cell.wrong > Some(0));
            (self.busbw, self.cells) = (self.busbw + cell.busbw, self.cells + 1);
        }
    }

    pub fn mean_busbw(&self) -> f64 {
        self.busbw / self.cells.max(1) as f64
    }

    /// With whether the run has passed. `wanted` is a bus bandwidth, of which 90% must be reached.
    pub fn footer(&self, collective: Collective, wanted: Option<f64>) -> (String, bool) {
        let (is_right, is_fast) = (
            self.failed_checks == 0,
            wanted.map(|it| self.mean_busbw() >= 0.9 * it),
        );
        let verdict = |has_passed| if has_passed { "OK" } else { "FAILED" };
        let text = format!(
            "# Out of bounds values : {} {}\n# Avg bus bandwidth    : {} {}\n#\n# Collective test concluded: {}\n",
            self.failed_checks,
            verdict(is_right),
            significant(self.mean_busbw()),
            is_fast.map_or("", verdict),
            collective.name(),
        );
        (text, is_right && is_fast != Some(false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_columns() {
        assert_eq!(
            [0.004, 999.994, 1234.56, 123456.7, 2.4e7].map(|it| fitted(it, 6)),
            ["0.00", "999.99", "1234.6", "123457", "2e+07"]
        );
        assert_eq!(fitted(2.4e7, 7), "2.4e+07");
        assert_eq!(
            [0.0, 12.5, 373.123456, 0.001234567].map(significant),
            ["0", "12.5", "373.123", "0.00123457"]
        );
    }
}
