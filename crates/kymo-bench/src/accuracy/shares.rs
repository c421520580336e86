//! The section `accuracy`: how far sampled shares of CPU time are from the truth, for Kymo, py-spy
//! and perf.
//!
//! Each program in `workloads/accuracy` measures its functions with its threads' CPU clocks while
//! it is profiled. A function's error is the difference between its share of the profile and its
//! share of the program's whole CPU time, in points. A program's error is the mean over its
//! functions. The figures of each function go to standard error.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BENCH_PROGRAMS` | Run only these: names, `python` or `native`, with commas between |
//! | `BENCH_PYTHON` | A version in `target/tools/pythons`, or a path. The default is 3.12 |
//! | `BENCH_NO_PEERS` | If set, run only Kymo |
//! | `BENCH_UNPRIVILEGED` | If set, root runs the profilers as the user `nobody` |

use anyhow::{Context, Result};

use super::profilers::{Profiler, Setup};
use super::programs::{self, Program};
use super::score::Score;
use crate::row::Row;
use crate::workbench::Workbench;

/// The scores of one program.
struct Outcome {
    program: &'static Program,
    kymo: Score,
    peers: Vec<PeerScore>,
}

/// The score of another profiler.
struct PeerScore {
    profiler: Profiler,
    score: Score,
}

/// Profiles each chosen program with each profiler, and scores the results.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let setup = Setup::new(bench)?;
    let wants_peers = std::env::var_os("BENCH_NO_PEERS").is_none();
    let mut outcomes = Vec::new();
    for program in programs::chosen(std::env::var("BENCH_PROGRAMS").ok().as_deref())? {
        program.build(bench)?;
        let score = |profiler: Profiler| {
            let context = || format!("{} on {}", profiler.name(), program.name);
            let (truth, profile) = setup.record(profiler, program).with_context(context)?;
            let score = Score::new(&truth, &profile, program.scoring);
            eprintln!("{}: {score}", context());
            anyhow::Ok(score)
        };
        let mut outcome = Outcome {
            program,
            kymo: score(Profiler::Kymo)?,
            peers: Vec::new(),
        };
        if wants_peers {
            for peer in setup.peers(program) {
                outcome.peers.push(PeerScore {
                    profiler: peer,
                    score: score(peer)?,
                });
            }
        }
        outcomes.push(outcome);
    }
    Ok(rows(&outcomes))
}

fn rows(outcomes: &[Outcome]) -> Vec<Row> {
    let with_shares: Vec<_> = outcomes
        .iter()
        .filter(|outcome| !outcome.kymo.shares.is_empty())
        .collect();
    let mut rows = Vec::new();
    for outcome in &with_shares {
        let measure = format!("Error of the shares in `{}`", outcome.program.name);
        let mut row = Row::new(&measure, outcome.kymo.mean_error(), "points");
        for peer in &outcome.peers {
            row = row.peer(peer.profiler.name(), peer.score.mean_error());
        }
        rows.push(row);
    }

    // Each language has its own peers, and so its own mean.
    let (python, native): (Vec<_>, Vec<_>) = with_shares
        .iter()
        .partition(|outcome| outcome.program.is_python());
    rows.extend(mean_row("Python", &python));
    rows.extend(mean_row("native", &native));

    if let Some((name, error)) = worst(outcomes, Score::largest_error) {
        let measure = format!("The largest error of a share, in `{name}`");
        rows.push(Row::new(&measure, error, "points").at_most(3.0));
    }
    if let Some((name, percent)) = worst(outcomes, |score| score.impossible_percent) {
        let measure = format!("Impossible stacks at their most, in `{name}`");
        rows.push(Row::new(&measure, percent, "%").at_most(0.1));
    }
    rows
}

/// The mean error over programs that have the same peers. Kymo's should be at most half of the
/// better peer's, or else one point, which is about the noise of 2,000 samples.
fn mean_row(language: &str, outcomes: &[&Outcome]) -> Option<Row> {
    let peers = &outcomes.first()?.peers;
    let count = outcomes.len() as f64;
    let own: f64 = outcomes
        .iter()
        .map(|outcome| outcome.kymo.mean_error())
        .sum();
    let mut row = Row::new(
        &format!("Mean error over {count} {language} programs"),
        own / count,
        "points",
    );
    let mut peer_means = Vec::new();
    for (index, peer) in peers.iter().enumerate() {
        let sum: f64 = outcomes
            .iter()
            .map(|outcome| outcome.peers[index].score.mean_error())
            .sum();
        row = row.peer(peer.profiler.name(), sum / count);
        peer_means.push(sum / count);
    }
    let better_peer = peer_means.into_iter().reduce(f64::min).unwrap_or(0.0);
    let half = (better_peer / 2.0 * 100.0).floor() / 100.0;
    Some(row.at_most(half.max(1.0)))
}

/// The program in which a figure of Kymo's is highest, and that figure.
fn worst(outcomes: &[Outcome], figure: fn(&Score) -> f64) -> Option<(&'static str, f64)> {
    let figures = outcomes
        .iter()
        .map(|outcome| (outcome.program.name, figure(&outcome.kymo)));
    figures.max_by(|(_, left), (_, right)| left.total_cmp(right))
}
