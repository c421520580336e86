//! The settings among the `KYMO_*` variables.

use super::table::{Assignment, Setting, VARIABLE_PREFIX, normalised};

pub const CONFIG_VARIABLE: &str = "KYMO_CONFIG";
/// The variables of the agent, the recorder and the tests, which are no settings and no mistakes.
const OTHERS: [&str; 12] = [
    CONFIG_VARIABLE,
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
/// A name that is less like any setting's is somebody's own, such as a script's `KYMO_BIN`.
const MISSPELLED: f64 = 0.75;

pub fn read(warnings: &mut Vec<String>) -> Result<Vec<Assignment>, String> {
    let mut assignments = Vec::new();
    for (variable, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let variable = variable.to_string_lossy();
        let name = variable.strip_prefix(VARIABLE_PREFIX);
        let Some(name) = name.filter(|_| !OTHERS.contains(&&*variable)) else {
            continue;
        };
        let name = normalised(name);
        let near = kymo_store::nearest(&name, Setting::all().map(Setting::name));
        let setting = Setting::named(near)?;
        if setting.variable() == variable {
            let not_text = |_| format!("{variable} is not UTF-8. Give it as --{near}");
            assignments.push(setting.assign(&[value.into_string().map_err(not_text)?], &variable)?);
        } else if kymo_store::likeness(&name, near) >= MISSPELLED {
            let near = setting.variable();
            warnings.push(format!(
                "{variable} is not a setting. The nearest is {near}"
            ));
        }
    }
    Ok(assignments)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_setting_takes_a_variable_that_has_another_use() {
        for setting in super::Setting::all() {
            assert!(
                !super::OTHERS.contains(&&*setting.variable()),
                "{}",
                setting.name()
            );
        }
    }
}
