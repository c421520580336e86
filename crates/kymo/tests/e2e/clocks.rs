//! The clocks of several hosts. The runs are real, and the hosts and their errors are made up.

use std::path::PathBuf;

use kymo_store::{Purpose, Run};

use crate::support::{Folder, Mpi, alone, reclock, succeed};

/// In order of rank.
fn parts(folder: &Folder, run: &str) -> Vec<PathBuf> {
    Run::open(&[folder.path(run)]).unwrap().parts.into_iter().map(|it| it.folder).collect()
}

#[test]
fn offset_and_drift_are_recovered_from_mpi() {
    for (mpi, offset, drift) in
        [(Mpi::Open, 3_700_000_000, 400e-6), (Mpi::Mpich, -250_000_000, -300e-6)]
    {
        let (folder, _turn) = (mpi.with("mpi_steps.c"), alone());
        mpi.record(&folder, 2, &["--no-sample"], &["./app", "400"]);
        std::fs::rename(folder.path("run.kymo"), folder.path("true.kymo")).unwrap();
        let (truth, parts) =
            (Run::open(&[folder.path("true.kymo")]).unwrap(), parts(&folder, "true.kymo"));
        let (start, end) = (truth.start.time, truth.processes[1].end.unwrap());
        let wrong = |time: u64| {
            time.strict_add_signed(offset + ((time as f64 - start as f64) * drift) as i64)
        };
        reclock(&parts[0], &folder.path("run.kymo"), 0, |time| time);
        reclock(&parts[1], &folder.path("run.kymo"), 1, wrong);

        for purpose in [Purpose::Outline, Purpose::Timeline] {
            let clock = Run::open_for(&[folder.path("run.kymo")], purpose).unwrap().alignments[1];
            let error = |time| clock.run_time(wrong(time)).abs_diff(time);
            eprintln!(
                "{mpi:?}: off by {} and {} ns, stated {:?}",
                error(start),
                error(end),
                clock.error_ns
            );
            assert!(error(start).max(error(end)) < 100_000);
            assert!(clock.error_ns.unwrap() >= error(start).max(error(end)));
        }
        let recorded = folder.recorded();
        assert_eq!(recorded.rows("clocks", &["basis"]), ["communication", "reference"]);
        assert!(
            succeed(&mut folder.kymo(&["report", "run.kymo"]))
                .contains("2 hosts, aligned to within")
        );
        let queries = [
            "SELECT name FROM process WHERE pid > 0 ORDER BY name",
            "SELECT COUNT(*), SUM(b.ts + b.dur < a.ts) FROM flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in",
        ];
        assert_eq!(recorded.perfetto(&[], &queries), ["app rank 0", "app rank 1", "800|0"]);
    }
}
