//! Programs on stand-ins for NVIDIA's libraries, and GPU work in reports.

use super::{Folder, KYMO, Recorded, tool};

pub const ON_STAND_INS: [&str; 3] = ["env", "LD_LIBRARY_PATH=.", KYMO];

impl Folder {
    /// `gpu_program.c` as `./app`, built with the headers of this major version of CUDA.
    pub fn with_stand_ins(version: u32) -> Self {
        let (folder, compiler) = (
            Self::new(),
            format!("cc -O1 -g -I{}", tool(&format!("cuda{version}"))),
        );
        folder.compile(
            &format!("{compiler} -shared -fPIC"),
            "cupti_stand_in.c",
            "libcupti.so.13",
        );
        folder.compile("cc -shared -fPIC", "nvml_stand_in.c", "libnvidia-ml.so.1");
        folder.compile(
            &format!("{compiler} -Wl,--no-as-needed libcupti.so.13"),
            "gpu_program.c",
            "app",
        );
        folder
    }

    pub fn on_stand_ins(&self, options: &[&str], command: &[&str]) -> Recorded<'_> {
        self.record_by(&ON_STAND_INS, options, command)
    }
}

impl Recorded<'_> {
    /// A line for each member of a list, with these keys, in order.
    pub fn rows(&self, list: &str, keys: &[&str]) -> Vec<String> {
        let text = |it: &serde_json::Value| match it.as_array() {
            Some(path) => Vec::from_iter(path.iter().filter_map(|it| it.as_str())).join(";"),
            None => it.as_str().map_or(it.to_string(), Into::into),
        };
        let row = |it: &serde_json::Value| {
            Vec::from_iter(keys.iter().map(|key| text(&it[key]))).join("|")
        };
        let mut rows = Vec::from_iter(self.list(list).iter().map(row));
        rows.sort();
        rows
    }

    /// The stacks of launches from `main` on, with their counts.
    pub fn launch_stacks(&self) -> Vec<String> {
        let rows = self.rows("gpu_by_stack", &["stack", "count"]);
        rows.iter()
            .map(|it| it.split_once(";main;").map_or(&**it, |it| it.1).into())
            .collect()
    }
}
