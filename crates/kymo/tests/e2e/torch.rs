//! PyTorch's operators and modules, on the real PyTorch for CPUs.

use crate::support::{Folder, conda_python, script, succeed};

#[test]
fn operators_and_modules_are_named_and_backward_work_is_tied_to_its_forward_operator() {
    let Some(python) = conda_python("torch") else {
        return;
    };
    let (folder, model) = (Folder::with_stand_ins(13), script("model.py"));
    let alone = succeed(std::process::Command::new(&python).arg(&model));
    // PyTorch's own profiler would take CUPTI if it found a GPU.
    let recorded = folder.on_stand_ins(
        &["--launch-stacks", "--torch"],
        &[&python, &model, "./libcupti.so.13"],
    );
    assert_eq!(recorded.printed().join(" "), alone.trim());
    assert_eq!(recorded.list("processes").len(), 2);
    ["pop(s)", "PyTorch"]
        .into_iter()
        .for_each(|it| recorded.assert_no_gap(it));

    let names = [
        "nn.Module: Block",
        "nn.Module: Linear",
        "nn.Module: ReLU",
        "aten::linear",
        "AddmmBackward0",
        "marked",
        "Optimizer.step#SGD.step",
    ];
    assert_eq!(names.map(|it| recorded.calls(it)), [3, 6, 4, 6, 6, 3, 3]);
    assert_eq!(
        recorded.rows("gpu_by_range", &["stack", "count"]),
        [
            "[backward];nn.Module: Block;Launching;LaunchingBackward;backwards|3",
            "nn.Module: Block;Launching;forwards|3"
        ]
    );
    // An operator that its own backward one calls is not inside itself.
    assert!(
        recorded
            .list("regions")
            .iter()
            .all(|it| it["self_ns"].as_u64() <= it["total_ns"].as_u64())
    );
    let stacks = recorded.rows("gpu_by_stack", &["stack"]);
    assert!(
        stacks.iter().any(|it| it.contains("<module>;")
            && it.contains(";Block.forward;")
            && it.ends_with("forwards")),
        "{stacks:?}"
    );

    let queries = [
        "SELECT DISTINCT GROUP_CONCAT(a.name, ' > ') FROM slice s JOIN ancestor_slice(s.id) a WHERE s.name = 'aten::addmm' AND s.category = 'pytorch' GROUP BY s.id",
        // A module ends with its last operator, and not when the next one begins.
        "SELECT MAX(dur) < 4e8 FROM slice WHERE name = 'nn.Module: ReLU'",
    ];
    assert_eq!(
        recorded.perfetto(&[], &queries),
        [
            "nn.Module: Block > marked > nn.Module: Sequential > nn.Module: Linear > aten::linear",
            "1"
        ]
    );
}

#[test]
fn launch_stacks_alone_name_the_backward_operators_and_what_follows_each() {
    let Some(python) = conda_python("torch") else {
        return;
    };
    let folder = Folder::with_stand_ins(13);
    let command = [&python, &script("engine.py"), "./libcupti.so.13"];
    let recorded = folder.on_stand_ins(&["--launch-stacks"], &command);
    // On the script's own thread, what follows an operator has a line of Python.
    let expected = [
        "LaunchingBackward;after_on_worker|1",
        "LaunchingBackward;inside|2",
    ];
    assert_eq!(recorded.rows("gpu_by_range", &["stack", "count"]), expected);
    assert_eq!(
        ["LaunchingBackward", "aten::mul"].map(|it| recorded.calls(it)),
        [2, 0]
    );
}

#[test]
fn ranges_that_overlap_keep_their_own_ends() {
    let Some(python) = conda_python("torch") else {
        return;
    };
    let folder = Folder::new();
    let recorded = folder.sample(&["--torch"], &[&python, &script("overlapping_ranges.py")]);
    let queries = ["posting", "c10d::send", "gloo:send", "first", "second", "handed_over"].map(|range| {
        format!(
            "SELECT r.name || ':' || IFNULL(GROUP_CONCAT(m.name), '') FROM slice r LEFT JOIN slice m
            ON (m.name = 'unrelated' OR m.name GLOB 'after_*') AND m.ts BETWEEN r.ts AND r.ts + r.dur
            WHERE r.name = '{range}'"
        )
    });
    assert_eq!(
        recorded.perfetto(&[], &queries.each_ref().map(String::as_str)),
        [
            "posting:",
            "c10d::send:",
            "gloo:send:unrelated",
            "first:",
            "second:after_first",
            "handed_over:"
        ]
    );
}
