//! The sections `tracing` and `reading`: what it costs to record every call of a tiny recursive
//! function, `fib(33)`, and to read those calls back. The peer is uftrace.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;

use crate::bare_insert;
use crate::rounds::best;
use crate::row::Row;
use crate::workbench::Workbench;

/// The compiler flags for `fib.c`, which keep its tail calls as real calls.
pub const FIB_FLAGS: &str = "-fno-optimize-sibling-calls";
/// How many calls `fib(33)` makes.
const CALLS: u64 = 11_405_773;
const KYMO: &str = "kymo run --functions -o fib.kymo -- ./fib 33";
const UFTRACE: &str = "uftrace record -P. -d fib.uftrace ./fib 33";

/// Times two readings of the time-stamp counter for each call, which no tracer can do without.
pub fn clock_seconds(calls: u64) -> f64 {
    let began = Instant::now();
    for _ in 0..2 * calls {
        black_box(kymo_abi::ticks());
    }
    began.elapsed().as_secs_f64()
}

/// Measures the time and the disk space that recording adds to a call.
pub fn recording(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("fib", FIB_FLAGS)?;
    let seconds = best(7, || {
        bench.remove("fib.kymo")?;
        bench.remove("fib.uftrace")?;
        let alone = bench.inner_seconds("./fib 33")?;
        let clock = clock_seconds(CALLS);
        let kymo = bench.inner_seconds(KYMO)?;
        bench.ensure_calls("fib.kymo", "fib", CALLS)?;
        Ok([alone, clock, kymo, bench.inner_seconds(UFTRACE)?])
    })?;
    let [alone, clock, kymo, uftrace] = seconds.map(|total| total * 1e9 / CALLS as f64);
    let size = |name| bench.bytes(name).map(|bytes| bytes / CALLS as f64);
    Ok(vec![
        Row::new("Time added to a call", kymo - alone, "ns")
            .within_peer("`uftrace record -P.`", uftrace - alone, 0.25)
            .within_limit("two `rdtsc`", clock, 1.5),
        Row::new("A call on disk", size("fib.kymo")?, "B")
            .peer("uftrace", size("fib.uftrace")?)
            .at_most(6.0),
    ])
}

/// Measures how long a report and two exports take.
pub fn reading(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("fib", FIB_FLAGS)?;
    bench.seconds(KYMO)?;
    bench.ensure_calls("fib.kymo", "fib", CALLS)?;
    bench.seconds(UFTRACE)?;
    let timed = |line: &str| {
        bench.remove("stdout")?;
        bench.remove("exported")?;
        bench.seconds(line)
    };
    let [report, peer_report, perfetto, chrome, rocpd, insert] = best(2, || {
        Ok([
            timed("kymo report fib.kymo")?,
            timed("uftrace report -d fib.uftrace")?,
            timed("kymo export fib.kymo --format perfetto -o exported")?,
            timed("uftrace dump --chrome -d fib.uftrace")?,
            timed("kymo export fib.kymo --format rocpd -o exported")?,
            bare_insert::seconds(&bench.path("exported"), &bench.path("inserted"))?,
        ])
    })?;
    Ok(vec![
        Row::new("Report", report, "s").within_peer("`uftrace report`", peer_report, 0.1),
        Row::new("Perfetto export", perfetto, "s").within_peer(
            "`uftrace dump --chrome`",
            chrome,
            0.125,
        ),
        Row::new("rocpd export", rocpd, "s").within_limit("bare insert", insert, 2.0),
    ])
}
