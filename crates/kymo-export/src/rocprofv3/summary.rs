//! Works out the statistics that rocprofv3 prints as its summary, without writing a file.

use std::io;

use kymo_analysis::Statistics;
use kymo_store::{Result, Run, TimeRange};

use super::{Export, Layout, Record, Sampled, Spool, Totals};
use crate::ExportFilter;

/// What one process did in one of rocprofv3's domains.
pub struct DomainStatistics<'a> {
    /// The domain's name, such as `KERNEL_DISPATCH`.
    pub domain: &'static str,
    /// The statistics of all its events.
    pub all: Statistics,
    /// The statistics of the events of each name.
    pub each: Vec<(&'a str, Statistics)>,
}

/// The statistics of each process's domains, for the events that pass `filter`.
pub fn domain_statistics<'a>(
    run: &'a Run,
    filter: &ExportFilter,
) -> Result<Vec<Vec<DomainStatistics<'a>>>> {
    let mut filtered = filter.around(Export::new(run, Unwritten(Spool::new(Default::default()))));
    run.replay(TimeRange::ALL, &mut filtered, &mut |_| ())?;
    let domains = |totals: Totals<'a>| {
        Vec::from_iter(
            totals
                .domains
                .into_iter()
                .map(|(domain, names)| DomainStatistics {
                    domain: domain.summary_name(names.category),
                    all: names.all,
                    each: names.each,
                }),
        )
    };
    Ok(filtered
        .inner
        .processes
        .into_iter()
        .map(|(_, totals)| domains(totals))
        .collect())
}

/// A layout that writes nothing.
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
