//! Which functions and loops are chosen, and what they are called.

use crate::support::{Folder, succeed};

const ALL: &str = "branches calls_tiny large main prints search tiny two_loops unused";

/// Those of `loops.c` that `--simulate` says are traced.
fn chosen(folder: &Folder, flags: &str) -> String {
    let listing = succeed(
        folder
            .kymo(&["instrument", "app", "--simulate"])
            .args(flags.split(' ')),
    );
    let is_chosen = |name: &&str| {
        listing
            .lines()
            .any(|it| it.starts_with("exact") && it.contains(&format!(" {name}: ")))
    };
    assert!(
        ALL.split(' ')
            .all(|name| listing.contains(&format!(" {name}: "))),
        "{listing}"
    );
    Vec::from_iter(ALL.split(' ').filter(is_chosen)).join(" ")
}

#[test]
fn each_rule_alone_and_in_its_order_the_same_for_launch_and_rewrite() {
    let folder = Folder::new();
    folder.compile("gcc -O2 -g", "loops.c", "app");
    assert_eq!(
        chosen(&folder, "--module-exclude loops.c --function-include tiny"),
        ""
    );
    for (flags, expected) in [
        ("--functions", ALL),
        ("--function-include tiny", "calls_tiny tiny"),
        ("--function-exclude [ar]", "tiny two_loops unused"),
        (
            "--function-restrict tiny --function-exclude calls --function-include large",
            "tiny",
        ),
        ("--caller-include ^tiny$", "calls_tiny two_loops"),
        (
            "--caller-include ^puts$ --functions=^large$",
            "large prints",
        ),
        ("--min-instructions 200", "large"),
        ("--min-size 1000 --function-include ^tiny$", "large tiny"),
        (
            "--min-instructions 200 --min-loop-instructions 1",
            "large search two_loops",
        ),
        ("--module-include loops.c$ --min-size 99999", ALL),
        ("--module-restrict ^app$ --function-restrict ^s", "search"),
        ("--module-exclude other.c --function-include ^tiny", "tiny"),
    ] {
        assert_eq!(chosen(&folder, flags), expected, "{flags}");
        let flags = Vec::from_iter(flags.split(' '));
        folder.instrument("app", "app.inst", &flags);
        for (options, program) in [(&flags[..], "./app"), (&[], "./app.inst")] {
            let recorded = folder.record_unchanged(options, &[program]);
            let called = ALL.split(' ').filter(|name| recorded.calls(name) > 0);
            assert!(
                called.eq(expected.split_whitespace().filter(|it| *it != "unused")),
                "{flags:?}"
            );
        }
    }
}

#[test]
fn callers_are_found_through_every_kind_of_import() {
    let folder = Folder::new();
    for flags in [
        "",
        " -fno-plt",
        " -fcf-protection -Wl,-z,ibtplt",
        " -no-pie -fno-pie",
        " -Wl,-z,now",
    ] {
        folder.compile(&format!("gcc -O2{flags}"), "loops.c", "app");
        assert_eq!(
            chosen(&folder, "--caller-include ^puts$"),
            "prints",
            "{flags}"
        );
    }
}

#[test]
fn outermost_loops_are_regions() {
    let folder = Folder::new();
    for build in ["gcc -O0", "gcc -O2", "gcc -Os", "clang -O0", "clang -O2"] {
        println!("{build}");
        folder.compile(build, "loops.c", "app");
        let recorded = folder.record_unchanged(
            &["--loops", "--functions=tiny|two_loops|search"],
            &["./app"],
        );
        let loops = [
            "two_loops [loop#1]",
            "two_loops [loop#2]",
            "search [loop#1]",
        ];
        assert_eq!(
            loops.map(|it| recorded.calls(it)),
            [2, 2, 2],
            "{:?}",
            recorded.region_names()
        );
        assert_eq!(
            (
                recorded.region_names().len(),
                &recorded.report["functions"]["exact"]
            ),
            (8, &4.into())
        );
        let nesting = recorded.nesting();
        assert_eq!(
            loops.map(|it| nesting.callers(it)),
            [["two_loops"], ["two_loops"], ["search"]]
        );
        assert!(
            nesting
                .callers("calls_tiny")
                .iter()
                .all(|it| loops.contains(it))
        );
        assert!(!nesting.callers("tiny").contains(&"two_loops"));
        recorded.assert_no_gap("no matching entry");
    }
}

#[test]
fn labels_give_the_file_and_the_line() {
    let folder = Folder::new();
    folder.compile("gcc -O0 -g", "loops.c", "app");
    let names = |flags: &[&str]| {
        let recorded = folder.record(
            &[&["--functions=^search$", "--loops"], flags].concat(),
            &["./app"],
        );
        recorded.region_names()[1..].join("; ")
    };
    assert_eq!(
        names(&["--label", "file,line"]),
        "search [loop#1] [loops.c:22]; search [loops.c:21]"
    );
    assert_eq!(
        names(&["--label", "file"]),
        "search [loop#1] [loops.c]; search [loops.c]"
    );
    folder.shell("strip -g app");
    assert_eq!(
        names(&["--label", "line"]),
        "search [app]; search [loop#1] [app]"
    );
}

#[test]
fn a_simulation_runs_nothing_and_a_pattern_without_a_match_gets_near_names() {
    let folder = Folder::with("loops.c");
    let listing = succeed(&mut folder.kymo(&[
        "run",
        "--simulate",
        "--libraries",
        "^libc",
        "--functions=^puts$",
        "./app",
    ]));
    assert!(
        listing.contains("app: 0 of ") && listing.contains("libc.so.6: 1 of "),
        "{}",
        &listing[..2000]
    );
    assert!(!listing.contains("printed") && !folder.path("app.kymo").exists());

    let flags = [
        "--function-include",
        "serach",
        "--caller-include",
        "tiny",
        "--libraries",
        "libcc",
    ];
    let recorded = folder.record_unchanged(&flags, &["./app"]);
    recorded.assert_gap("'serach' matches no function. The nearest: search");
    recorded.assert_gap("'libcc' matches no library. The nearest: libc.so");
    recorded.assert_no_gap("--caller-include");
}

#[test]
fn functions_without_room_borrow_it_from_neighbours_that_are_not_selected() {
    let folder = Folder::new();
    for build in ["gcc -O0", "gcc -Os"] {
        folder.compile(build, "loops.c", "app");
        let recorded = folder.record_unchanged(&["--functions=^calls_tiny$"], &["./app"]);
        assert_eq!(
            (recorded.region_names(), recorded.calls("calls_tiny")),
            (vec!["app", "calls_tiny"], 14)
        );
        assert_eq!(recorded.report["functions"]["exact"], 1, "{build}");
    }
}
