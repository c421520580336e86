//! Builds the agent with its own profile, so that it can be embedded.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| env::var(name).expect("cargo sets it");
    let target = variable("TARGET");
    let folder = PathBuf::from(variable("OUT_DIR")).join("agent");
    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--package=kymo-agent",
            "--profile=agent",
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&folder)
        // Flags meant for Kymo, such as coverage or a CPU's newest instructions, must not get into
        // profiled programs. Their unwinders pass through the agent's hooks.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-unwind-tables=yes")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_BUILD_DIR")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the agent did not build");

    let library = folder.join(target).join("agent/libkymo_agent.so");
    println!("cargo::rustc-env=KYMO_AGENT_LIBRARY={}", library.display());
    for input in ["../kymo-agent", "../kymo-abi", "../../Cargo.toml"] {
        println!("cargo::rerun-if-changed={input}");
    }
}
