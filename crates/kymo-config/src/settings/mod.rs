//! Settings from files, variables and presets.
//!
//! Each setting is defined once, as a clap flag of `kymo run`. Files and variables are checked
//! against that definition one value at a time, so that an error can name its origin. The values
//! that win are then added to the command line as flags.

mod assignment;
mod file;
mod found;
mod listing;
mod locations;
mod resolve;
mod table;
mod variables;

pub use listing::{presets_json, presets_text, reference_page, settings_json, settings_text};
pub use locations::users_folder;
pub use resolve::ResolvedSettings;
pub use variables::LOG_VARIABLE;
