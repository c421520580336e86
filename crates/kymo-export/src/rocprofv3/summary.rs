//! The statistics of each domain, with no file written.

use std::io;

use kymo_analysis::Statistics;
use kymo_store::{Result, Run, Window};

use super::{Export, Layout, Record, Sampled, Spool, Totals};
use crate::ExportFilter;

/// What one process did in one of rocprofv3's domains.
pub struct DomainStatistics<'a> {
    /// Such as `KERNEL_DISPATCH`.
    pub domain: &'static str,
    /// Of all its events.
    pub all: Statistics,
    /// By name.
    pub each: Vec<(&'a str, Statistics)>,
}

/// For each process, of what passes `sieve`.
pub fn domain_statistics<'a>(
    run: &'a Run,
    sieve: &ExportFilter,
) -> Result<Vec<Vec<DomainStatistics<'a>>>> {
    let mut sifted = sieve.around(Export::new(run, Unwritten(Spool::new(Default::default()))));
    run.replay(Window::ALL, &mut sifted, &mut |_| ())?;
    let domains = |totals: Totals<'a>| {
        Vec::from_iter(
            totals
                .domains
                .into_iter()
                .map(|(domain, it)| DomainStatistics {
                    domain: domain.summary_name(it.category),
                    all: it.all,
                    each: it.each,
                }),
        )
    };
    Ok(sifted
        .inner
        .processes
        .into_iter()
        .map(|(_, totals)| domains(totals))
        .collect())
}

/// Its spool stays empty.
struct Unwritten(Spool);

impl Layout for Unwritten {
    fn spool(&mut self) -> &mut Spool {
        &mut self.0
    }

    fn record(&mut self, _: &Record) {}

    fn sample(&mut self, _: &Sampled, _: &Run) {}

    fn finish(self, _: &Run, _: Vec<(u32, Totals)>) -> io::Result<()> {
        Ok(())
    }
}
