//! On-CPU samples have whole stacks, in the right proportions.

use crate::support::{Folder, succeed, text};

#[test]
fn deep_stacks_without_frame_pointers_are_whole() {
    for (flags, depth, least) in [
        ("-DPAD=64", 200, 0.999),
        ("-DPAD=1024", 500, 0.99),
        ("-DPAD=64 -static", 200, 0.999),
        ("-DPAD=1024 -static", 500, 0.99),
        ("-DPAD=256", 1000, 0.99),
    ] {
        let folder = Folder::with_deep(flags);
        for kymo in [vec![crate::support::KYMO], folder.unprivileged()] {
            folder
                .record_by(&kymo, &[], &["./deep", &depth.to_string(), "500"])
                .assert_deep(depth, least);
            folder.shell("rm -r run.kymo");
        }
    }
}

#[test]
fn a_stack_that_is_too_deep_is_marked() {
    let folder = Folder::with_deep("-DPAD=16");
    let folded = folder
        .sample(&["--frequency", "200"], &["./deep", "20000", "100"])
        .folded();
    assert!(folded.count("down;leaf") > 10 && folded.count("[truncated]") >= folded.count("leaf"));
}

#[test]
fn deep_stacks_that_differ_only_far_out_are_told_apart() {
    let folder = Folder::with("running.c");
    let recorded = folder.sample(&[], &["./app", "ways"]);
    let [first, second] = ["first_way", "second_way"].map(|it| recorded.function(it, "total"));
    assert!(
        (0.72..=0.78).contains(&(first / (first + second))),
        "{first} {second}"
    );
}

#[test]
fn seventy_to_thirty() {
    let folder = Folder::with("running.c");
    let recorded = folder.sample(&[], &["./app", "split"]);
    recorded.assert_split();
    assert!((1600..2200).contains(&recorded.samples("total")));
    assert_eq!(recorded.list("regions").len(), 1);

    let report = succeed(&mut folder.kymo(&["report", "run.kymo"]));
    let section = |title| {
        report
            .split_once(title)
            .unwrap()
            .1
            .split_once("\n\n")
            .unwrap()
            .0
    };
    let order = |title| ["seventy", "main"].map(|it| section(title).find(it).unwrap());
    assert!(
        !order(", top-down").is_sorted() && order(", bottom-up").is_sorted(),
        "{report}"
    );
    assert!(
        section("name, and top function").contains("% seventy")
            && text(&recorded.output.stderr).contains("seventy"),
        "{report}"
    );
}

#[test]
fn the_rate_can_be_chosen_or_turned_off() {
    let folder = Folder::with("running.c");
    for (options, expected) in [
        (["--frequency", "200"], 15..26),
        (["--sample-period", "250000"], 330..460),
    ] {
        let in_leaf = folder
            .sample(&options, &["./app", "leaf"])
            .folded()
            .count("main;leaf");
        assert!(expected.contains(&in_leaf), "{in_leaf}");
    }
    let recorded = folder.sample(&["--no-sample"], &["./app", "leaf"]);
    assert_eq!(
        (recorded.samples("total"), recorded.list("gaps").len()),
        (0, 0)
    );
}

#[test]
fn through_signal_frames_and_the_vdso() {
    for compiler in [
        "cc -O2 -pthread",
        "cc -O0 -pthread",
        "cc -O2 -pthread -static",
    ] {
        let folder = Folder::new();
        folder.compile(compiler, "running.c", "app");
        let folded = folder.sample(&[], &["./app", "signals"]).folded();
        let in_handler = folded.0.iter().filter(|it| it.0.contains("handler;leaf"));
        let whole = in_handler
            .filter(|it| it.0.contains("main;interrupted;"))
            .map(|it| it.1)
            .sum::<u64>();
        assert!(
            whole > 150 && whole * 100 >= folded.count("handler;leaf") * 98,
            "{:?}",
            folded.0
        );
        assert!(folded.count("main;read_clock") > 150, "{:?}", folded.0);
        let run = kymo_store::Run::open(&[folder.path("run.kymo")]).unwrap();
        assert!(
            run.stacks
                .locations
                .iter()
                .any(|it| run.text(it.module) == "[vdso]")
        );
    }
}

#[test]
fn every_thread_and_child_or_a_choice_of_them() {
    let folder = Folder::with("running.c");
    let recorded = folder.sample(&[], &["./app", "family"]);
    let folded = recorded.folded();
    assert!(
        ["main;in_child;leaf", "main;leaf"]
            .iter()
            .all(|it| folded.count(it) > 80),
        "{:?}",
        folded.0
    );
    assert_eq!(
        (
            recorded.list("processes").len(),
            &recorded.report["threads"]
        ),
        (2, &5.into())
    );
    for (choice, expected) in [
        ("0-9", [true; 3]),
        ("1,3", [true, false, true]),
        ("^b", [false, true, false]),
    ] {
        let recorded = folder.sample(&["--sample-threads", choice], &["./app", "family"]);
        let samples = ["alpha", "beta", "gamma"].map(|it| {
            recorded.named("per_thread", it)["samples"]
                .as_u64()
                .unwrap()
        });
        assert_eq!(
            samples.map(|it| if it > 80 {
                Some(true)
            } else {
                (it < 3).then_some(false)
            }),
            expected.map(Some)
        );
    }
    folder
        .sample(&["--sample-threads", "nobody"], &["./app", "leaf"])
        .assert_gap("matches no thread");
}

#[test]
fn on_the_overflow_of_another_event() {
    let folder = Folder::with("running.c");
    let options = ["--sample-event", "page-faults", "--sample-period", "100"];
    let recorded = folder.sample(&options, &["./app", "touch", "20000"]);
    assert!((19_700.0..=20_300.0).contains(&recorded.function("touch", "self_weight")));
    assert_eq!(recorded.report["samples"]["event"], "page-faults");
    let by_frequency = folder.sample(&options[..2], &["./app", "touch", "20000"]);
    assert!(by_frequency.function("touch", "self") > 0.0);
}

#[test]
fn together_with_function_tracing() {
    let folder = Folder::with_fib();
    let recorded = folder.sample(&["--functions", "--frequency", "4000"], &["./fib", "33"]);
    recorded.folded().assert_share("fib", "main;fib", 0.999);
    assert!(recorded.function("[kymo]", "self") > 0.0 && recorded.calls("fib") == 11_405_773);

    let folder = Folder::with_deep("-DPAD=1024");
    folder
        .sample(&["--functions"], &["./deep", "500", "300"])
        .assert_deep(500, 0.99);
}

#[test]
fn memory_follows_the_live_threads() {
    // The C library's debug information would add 40 MB, at a time that depends on the load.
    let folder = Folder::new();
    folder.compile("cc -O2 -pthread -static", "running.c", "app");
    let recorded = folder.sample(&[], &["./app", "relay"]);
    let own = recorded
        .list("per_thread")
        .iter()
        .filter(|it| it["pid"] == recorded.list("processes")[0]["pid"]);
    assert!(own.count() == 50_001 || recorded.samples("lost") > 0);
    assert!(recorded.folded().count("main;leaf") > 50);
    // The recorder's peak in KiB, after 25,000 threads and after 50,000.
    let [half, whole] = [0, 1].map(|it| recorded.printed()[it].parse::<u64>().unwrap());
    assert!(whole < half + 10_000 && whole < 150_000, "{half} {whole}");
}
