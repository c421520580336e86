//! A program that limits itself, or leaves the agent's reach, runs as it does without Kymo.

use crate::support::{Folder, KYMO, Recorded, script, text};

#[test]
fn limits_on_address_space_and_locked_memory_leave_room_for_the_program() {
    let folder = Folder::with("self_limits.c");
    // 8 MiB is the kernel's default.
    let kymo = [
        &["prlimit", "--memlock=8388608"][..],
        &folder.unprivileged(),
    ]
    .concat();
    for mode in ["address-space", "locked"] {
        let recorded = folder.record_by(&kymo, &[], &["./app", mode]);
        assert_eq!(recorded.calls("step"), 202_001, "{mode}");
    }
}

#[test]
fn the_agents_memory_does_not_count_against_mlockall() {
    let folder = Folder::with("self_limits.c");
    let size = folder.shell("./app size");
    let kymo = [
        &["prlimit", "--memlock=8388608"][..],
        &folder.unprivileged(),
    ]
    .concat();
    let recorded = folder.record_by(&kymo, &[], &["./app", "near-limit", &size]);
    assert_eq!(recorded.calls("step"), 200_001);
}

#[test]
fn starting_a_program_keeps_the_callers_locks_on_its_file() {
    let folder = Folder::with("locked_program.c");
    for how in ["spawn", "exec"] {
        for descriptor in ["9", "64", "300", "1000"] {
            folder.sample(&[], &["./app", how, descriptor]);
        }
    }
}

#[test]
fn a_program_that_may_not_read_the_clock_runs_on_unrecorded() {
    let folder = Folder::with("no_clock.c");
    for options in [&[][..], &["--functions"]] {
        for mode in ["strict", "tsc"] {
            let recorded = folder.sample(options, &["./app", mode]);
            assert_eq!(
                (recorded.printed(), recorded.calls("mark")),
                (vec!["worked".into()], 1)
            );
            recorded.assert_gap("read the clock");
        }
    }
}

#[test]
fn a_program_that_limits_itself_without_libc_ends_as_it_does_alone() {
    let folder = Folder::new();
    for (compiler, marks) in [("cc -O2 -pthread", 0), ("cc -O2 -pthread -DMARKS", 1)] {
        folder.compile(compiler, "raw_limits.c", "app");
        for [limit, ending] in [
            ["filter", "exit"],
            ["filter", "_exit"],
            ["tsc", "exit"],
            ["tsc", "_exit"],
            ["tsc", "fork"],
            ["tsc", "thread"],
        ] {
            let recorded = folder.sample(&[], &["./app", limit, ending]);
            assert_eq!(recorded.calls("mark"), marks, "{limit}, {ending}");
        }
    }
}

#[test]
fn a_filter_for_all_threads_kills_none_that_is_inside_the_agent() {
    Folder::with("kept_settings.c").sample(&[], &["./app", "all-threads"]);
}

#[test]
fn events_for_which_no_memory_can_be_mapped_are_counted() {
    let folder = Folder::with("self_limits.c");
    let recorded = folder.sample(&[], &["./app", "no-address-space"]);
    recorded.assert_gap("could not map memory");
    let lost = recorded.report["lost_events"].as_u64().unwrap();
    assert!(
        (400_001..=400_003).contains(&(2 * recorded.calls("step") + lost)),
        "{lost}"
    );
}

#[test]
fn the_recorder_maps_only_the_rings_that_are_used() {
    let folder = Folder::with("self_limits.c");
    let script = "./app address-space && grep '/memfd:kymo ' /proc/$PPID/maps";
    let recorded = folder.record_by(&[KYMO], &["--functions=^main$"], &["sh", "-c", script]);
    for line in text(&recorded.output.stdout).lines() {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).unwrap());
        assert!(end - start < 64 << 20, "{line}");
    }
}

#[test]
fn no_seccomp_filter_kills_a_program_for_the_agents_system_calls() {
    let folder = Folder::with("sandbox.c");
    let numbers = [
        libc::SYS_socket,
        libc::SYS_connect,
        libc::SYS_memfd_create,
        libc::SYS_mremap,
    ];
    for (how, number) in ["prctl", "seccomp", "raw", "raw"].into_iter().zip(numbers) {
        for then in ["fork", "./app"] {
            let recorded = folder.sample(&[], &["./app", how, &number.to_string(), then]);
            assert_eq!(recorded.printed(), ["worked"]);
            recorded.assert_gap("seccomp filter");
        }
    }
    let [socket, kill] = [libc::SYS_socket, libc::SYS_kill].map(|number| number.to_string());
    for options in [&[][..], &["--functions"]] {
        for [call, then] in [["most", "exit"], [&socket, "fork"], [&kill, "./app"]] {
            let recorded = folder.sample(options, &["./app", "prctl", call, then]);
            assert_eq!(recorded.printed(), ["worked"]);
            recorded.assert_gap("seccomp filter");
        }
    }
}

#[test]
fn a_seccomp_filter_that_spares_the_agent_costs_no_events() {
    let (folder, reboot) = (Folder::with("sandbox.c"), libc::SYS_reboot.to_string());
    for how in ["prctl", "raw"] {
        for then in ["fork", "./app"] {
            let recorded = folder.sample(&[], &["./app", how, &reboot, then]);
            assert_eq!(recorded.calls("step"), 5000);
            recorded.assert_no_gap("seccomp");
        }
    }
}

#[test]
fn an_allocator_may_call_syscall_and_prctl_from_inside_dlsym() {
    let folder = Folder::new();
    folder.compile("cc -O2 -rdynamic", "early_syscall.c", "app");
    folder.sample(&[], &["./app"]);
}

#[test]
fn the_agent_names_a_tracer_only_once_and_never_after_the_program() {
    let folder = Folder::with("kept_settings.c");
    for mode in ["load", "fork"] {
        folder.sample(&["--functions", "--libraries=libm"], &["./app", mode]);
    }
}

#[test]
fn another_threads_seccomp_filter_leaves_no_signal_blocked() {
    Folder::with("kept_settings.c").sample(&[], &["./app", "mask"]);
}

#[test]
fn no_events_are_lost_under_valgrind() {
    let folder = Folder::with("sandbox.c");
    for options in [&[][..], &["--functions"]] {
        let recorded = folder.sample(options, &["valgrind", "-q", "--tool=none", "./app"]);
        assert_eq!(recorded.calls("step"), 5000);
        assert_eq!(recorded.report["lost_events"], 0);
    }
}

#[test]
fn under_valgrind_only_the_rings_that_are_used_are_mapped() {
    let folder = Folder::with("self_limits.c");
    let command = [
        "valgrind",
        "-q",
        "--tool=none",
        "./app",
        "address-space-for-valgrind",
    ];
    assert_eq!(folder.sample(&[], &command).calls("step"), 202_001);
}

fn assert_loader_is_silent(recorded: &Recorded) {
    let said = text(&recorded.output.stderr);
    assert!(
        !said.contains("ld.so") && !said.contains("LD_PRELOAD"),
        "{said}"
    );
}

#[test]
fn the_loader_of_a_32_bit_program_prints_nothing() {
    let folder = Folder::with("sandbox.c");
    let build = "cc -m32 -nostdlib -pie -Wl,-dynamic-linker,/lib/ld-linux.so.2";
    folder.compile(build, "thirty_two.s", "small");
    folder.shell("echo '#!./small' >script; chmod +x script");
    let spawn = "import os; os.waitpid(os.posix_spawn('small', ['small'], {}), 0)";
    for command in [
        &["./small"][..],
        &["./script"],
        &["sh", "-c", "./small && ./script"],
        &["env", "-i", "PATH=/missing:.", "small"],
        &["python3", "-c", spawn],
    ] {
        let recorded = folder.sample(&[], command);
        assert_loader_is_silent(&recorded);
        if command != ["./script"] {
            recorded.assert_gap("32-bit");
        }
    }
    folder.compile("cc -static", "launcher.c", "static");
    for command in [
        &["./static", "./small"][..],
        &["env", "./static", "./static", "./script"],
    ] {
        assert_loader_is_silent(&folder.sample(&[], command));
    }
    let recorded = folder.sample(
        &[],
        &[
            "./static",
            "sh",
            "-c",
            "./static ./app; printenv LD_PRELOAD",
        ],
    );
    assert_eq!(recorded.calls("step"), 5000);
    let preload = recorded.printed().pop().unwrap();
    assert!(
        preload.ends_with(".so") && !preload.contains(':'),
        "{preload}"
    );
}

#[test]
fn the_loader_prints_nothing_in_a_32_bit_child_of_a_dynamically_linked_go_program() {
    let folder = Folder::with("sandbox.c");
    let build = "cc -m32 -nostdlib -pie -Wl,-dynamic-linker,/lib/ld-linux.so.2";
    folder.compile(build, "thirty_two.s", "small");
    let (cache, source) = (env!("CARGO_TARGET_TMPDIR"), script("launcher.go"));
    for flag in ["-ldflags=-linkmode=external", "-buildmode=pie"] {
        folder.shell(&format!(
            "HOME=$PWD GOCACHE='{cache}/go' go build {flag} -o launcher '{source}'"
        ));
        assert_loader_is_silent(&folder.sample(&[], &["./launcher", "./small"]));
        let recorded = folder.sample(&[], &["./launcher", "./app"]);
        assert_eq!(recorded.calls("step"), 5000, "{flag}");
    }
}

#[test]
fn a_program_with_a_private_tmp_keeps_its_own_preloads_and_prints_nothing() {
    let folder = Folder::new();
    let kymo = [
        "env",
        "-u",
        "KYMO_CACHE_DIR",
        "TMPDIR=/tmp",
        "LD_PRELOAD=libm.so.6",
        KYMO,
    ];
    let sandbox = "bwrap --dev-bind / / --tmpfs /tmp --chdir / sh -c".split(' ');
    let command = Vec::from_iter(sandbox.chain(["env | grep -e libkymo -e PRELOAD"]));
    let recorded = folder.record_by(&kymo, &[], &command);
    assert_eq!(recorded.printed(), ["LD_PRELOAD=libm.so.6"]);
    assert_loader_is_silent(&recorded);
    recorded.assert_gap("private /tmp");
}
