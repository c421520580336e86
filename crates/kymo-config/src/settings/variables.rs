//! Reads the settings among the `KYMO_*` environment variables, and warns of misspelled ones.

use std::ffi::OsString;

use crate::settings::assignment::Assignment;
use crate::settings::table::{Setting, VARIABLE_PREFIX, normalised};

/// The variable that names a file of settings, as `--config` does.
pub const CONFIG_VARIABLE: &str = "KYMO_CONFIG";
/// The variable that switches Kymo's debug log on.
pub const LOG_VARIABLE: &str = "KYMO_LOG";
/// The variables of Kymo and of its tests that are no settings and no mistakes.
const OTHER_VARIABLES: [&str; 13] = [
    CONFIG_VARIABLE,
    LOG_VARIABLE,
    "KYMO_RECORDER",
    "KYMO_CACHE_DIR",
    "KYMO_DEBUG_DIRS",
    "KYMO_SYSFS_ROOT",
    "KYMO_CUPTI_LIBRARY",
    "KYMO_GPU_CAPTURE",
    "KYMO_GPU_CHIP",
    "KYMO_PYTHONS",
    "KYMO_SCREENSHOTS",
    "KYMO_ROUNDS",
    "KYMO_ROCM_INCLUDE",
];
/// How like a setting's name another must be, from 0 to 1, to count as misspelled. One that is less
/// like any is somebody's own, such as a script's `KYMO_BIN`.
const MIN_LIKENESS_OF_TYPO: f64 = 0.75;

/// Finds the settings in `environment`, which has each variable's name and value.
pub fn read(
    environment: impl IntoIterator<Item = (OsString, OsString)>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Assignment>, String> {
    let mut assignments = Vec::new();
    for (variable, value) in environment {
        let variable = variable.to_string_lossy();
        let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) else {
            continue;
        };
        if value.is_empty() || OTHER_VARIABLES.contains(&&*variable) {
            continue;
        }
        let name = normalised(name);
        let nearest_name = kymo_input::nearest(&name, Setting::all().map(Setting::name));
        let nearest = Setting::named(nearest_name)?;
        if nearest.variable() == variable {
            let Ok(text) = value.into_string() else {
                return Err(format!(
                    "{variable} is not UTF-8. Give it as --{nearest_name}"
                ));
            };
            assignments.push(Assignment::from_texts(nearest, &[text], &variable)?);
        } else if kymo_input::likeness(&name, nearest_name) >= MIN_LIKENESS_OF_TYPO {
            let meant = nearest.variable();
            warnings.push(format!(
                "{variable} is not a setting. The nearest is {meant}"
            ));
        }
    }
    Ok(assignments)
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    /// The flags that one variable stands for, and the warnings about it.
    fn read_one(name: &str, value: &str) -> (Vec<OsString>, Vec<String>) {
        let mut warnings = Vec::new();
        let assignments = read([(name.into(), value.into())], &mut warnings).unwrap();
        (
            assignments.iter().flat_map(Assignment::flags).collect(),
            warnings,
        )
    }

    #[test]
    fn a_variable_stands_for_the_flag_of_its_name() {
        let (flags, warnings) = read_one("KYMO_MAX_SIZE", " 2G");
        assert_eq!(flags, ["--max-size=2G"]);
        assert!(warnings.is_empty());
    }

    #[test]
    fn a_near_miss_sets_nothing_and_gets_a_warning() {
        let (flags, warnings) = read_one("KYMO_max_size", "2G");
        assert!(flags.is_empty());
        assert_eq!(
            warnings,
            ["KYMO_max_size is not a setting. The nearest is KYMO_MAX_SIZE"]
        );
    }

    #[test]
    fn empty_unrelated_and_kymos_other_variables_are_left_alone() {
        for (name, value) in [
            ("KYMO_DELAY", ""),
            ("KYMO_BIN", "x"),
            ("KYMO_LOG", "debug"),
            ("DELAY", "1"),
        ] {
            assert_eq!(read_one(name, value), (vec![], vec![]), "{name}");
        }
    }

    #[test]
    fn a_value_that_is_not_text_is_refused() {
        let variable = ("KYMO_OUTPUT".into(), OsString::from_vec(vec![0xff]));
        assert_eq!(
            read([variable], &mut Vec::new()).err().unwrap(),
            "KYMO_OUTPUT is not UTF-8. Give it as --output"
        );
    }

    #[test]
    fn no_setting_takes_a_variable_that_has_another_use() {
        for setting in Setting::all() {
            let variable = setting.variable();
            assert!(!OTHER_VARIABLES.contains(&variable.as_str()), "{variable}");
        }
    }
}
