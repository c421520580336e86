//! Builds the stub libraries, so that `kymo compat install` needs no compiler.

use std::path::PathBuf;

const API: &str = "../../api";
/// Each source, and the name that programs record when they link with it.
const STUBS: [(&str, &str); 3] = [
    ("user", "librocprof-sys-user.so.1"),
    ("roctx", "libroctx64.so.4"),
    ("roctx", "librocprofiler-sdk-roctx.so.1"),
];

fn main() {
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let compiler = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .warnings(false)
        .get_compiler();
    for (source, name) in STUBS {
        let mut command = compiler.to_command();
        command.args([
            "-shared",
            "-s",
            &format!("-I{API}/include"),
            &format!("-Wl,-soname,{name}"),
        ]);
        command
            .arg(format!("{API}/stubs/{source}.c"))
            .arg("-o")
            .arg(folder.join(name));
        assert!(
            command.status().expect("there is a C compiler").success(),
            "{name} did not build"
        );
    }
    for input in ["stubs", "include"] {
        println!("cargo::rerun-if-changed={API}/{input}");
    }
}
