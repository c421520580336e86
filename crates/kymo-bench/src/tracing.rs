//! Function tracing of `fib(33)`, beside uftrace: recording it, and reading it back.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;

use crate::bare_insert;
use crate::row::Row;
use crate::workbench::{Workbench, best};

pub const FIB_FLAGS: &str = "-fno-optimize-sibling-calls";
const CALLS: u64 = 11_405_773;
const KYMO: &str = "kymo run --functions -o fib.kymo -- ./fib 33";
const UFTRACE: &str = "uftrace record -P. -d fib.uftrace ./fib 33";

/// Two readings of the time-stamp counter for each call.
pub fn clock_seconds(calls: u64) -> f64 {
    let began = Instant::now();
    (0..2 * calls).for_each(|_| _ = black_box(kymo_abi::ticks()));
    began.elapsed().as_secs_f64()
}

pub fn recording(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("fib", FIB_FLAGS)?;
    let seconds = best(7, || {
        bench.remove("fib.kymo")?;
        bench.remove("fib.uftrace")?;
        let (alone, clock) = (bench.inner_seconds("./fib 33")?, clock_seconds(CALLS));
        let kymo = bench.inner_seconds(KYMO)?;
        bench.ensure_calls("fib.kymo", "fib", CALLS)?;
        Ok([alone, clock, kymo, bench.inner_seconds(UFTRACE)?])
    })?;
    let [alone, clock, kymo, uftrace] = seconds.map(|it| it * 1e9 / CALLS as f64);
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

pub fn reading(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("fib", FIB_FLAGS)?;
    bench.seconds(KYMO)?;
    bench.ensure_calls("fib.kymo", "fib", CALLS)?;
    bench.seconds(UFTRACE)?;
    let writing = |line: &str| {
        bench.remove("stdout")?;
        bench.remove("exported")?;
        bench.seconds(line)
    };
    let [report, peer_report, perfetto, chrome, rocpd, insert] = best(2, || {
        Ok([
            writing("kymo report fib.kymo")?,
            writing("uftrace report -d fib.uftrace")?,
            writing("kymo export fib.kymo --format perfetto -o exported")?,
            writing("uftrace dump --chrome -d fib.uftrace")?,
            writing("kymo export fib.kymo --format rocpd -o exported")?,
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
