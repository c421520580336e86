//! `--simulate` of `run`, `attach` and `instrument`: lists which functions would be traced, and why.

use kymo_patch::Selection;
use kymo_record::Origin;
use kymo_report::terminal::{print, warn};
use kymo_report::verdicts;

/// Prints a table for each binary of `origin`, which is a program, a file or a running process.
pub fn print_verdicts(origin: Origin, selection: &Selection) -> anyhow::Result<()> {
    let listing = kymo_record::simulate(origin, selection)?;
    for (path, result) in listing.binaries {
        match result {
            Ok(functions) => print(&verdicts::text(&path, &functions))?,
            Err(refusal) => {
                let path = path.display();
                warn(format_args!(
                    "the functions of {path} cannot be traced: {refusal}"
                ));
            }
        }
    }
    for complaint in listing.complaints {
        warn(complaint);
    }
    Ok(())
}
