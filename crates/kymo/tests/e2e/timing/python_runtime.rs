//! The time that Python spends in its own services: garbage collections, waits for the GIL, and imports.

use serde_json::Value;

use crate::support::{Folder, pythons_with_stripped, script};

#[test]
fn each_collection_is_a_region_and_has_a_frame_of_its_own() {
    let (folder, program) = (Folder::new(), script("runtime_costs.py"));
    for python in pythons_with_stripped() {
        let recorded = folder.sample(&[], &[&python, &program, "collections"]);
        let own: Value = serde_json::from_slice(&recorded.output.stdout).unwrap();
        let mut total_ns = 0;
        for generation in 0..3 {
            let name = format!("gc generation {generation}");
            let count = |when: &str| own[when][generation]["collections"].as_u64().unwrap();
            // The interpreter's first collections come before Kymo's callback, and one more as it ends.
            let expected = count("after") - count("before")..=count("after") + 1;
            let calls = recorded.calls(&name);
            assert!(expected.contains(&calls), "{name}: {calls}, {own}");
            total_ns += recorded.region(&name, "total_ns");
        }
        let ratio = total_ns as f64 / own["total_ns"].as_f64().unwrap();
        assert!((0.9..1.1).contains(&ratio), "{total_ns}, {own}");
        assert_eq!(
            recorded.named("regions", "gc generation 2")["category"],
            "python_gc"
        );

        let folded = recorded.folded();
        folded.assert_share("allocate", "[garbage collection]", 0.2);
        let finalizer = folded
            .0
            .iter()
            .filter(|(stack, _)| stack.contains("__del__;spin"));
        let (whole, _): (Vec<_>, Vec<_>) =
            finalizer.partition(|(stack, _)| stack.contains("drop_cycle;[garbage collection];"));
        assert!(!whole.is_empty(), "{:#?}", folded.0);
    }
}

#[test]
fn only_waits_for_the_gil_are_named_so() {
    let (folder, program) = (Folder::new(), script("runtime_costs.py"));
    for python in pythons_with_stripped() {
        let recorded = folder.sample(&[], &[&python, &program, "gil"]);
        let for_gil = recorded.waited("compete;spin;[waiting for the GIL]");
        if python.ends_with("t/bin/python") {
            assert_eq!(recorded.waited("[waiting for the GIL]"), 0.0);
        } else {
            // Each of two threads waits while the other works for 0.3 s.
            assert!(for_gil > 0.3, "{for_gil}");
        }
        // Each of these waits for 0.3 s or longer, and then takes a GIL that is free.
        for function in ["wait_for_lock", "wait"] {
            let (mut all, mut named) = (0, 0);
            for wait in recorded.report["waits"]["stacks"].as_array().unwrap() {
                let stack = Vec::from_iter(
                    wait["stack"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .flat_map(Value::as_str),
                );
                if stack.iter().any(|frame| frame.ends_with(function)) {
                    let time = wait["total_ns"].as_u64().unwrap();
                    all += time;
                    named += time * u64::from(stack.contains(&"[waiting for the GIL]"));
                }
            }
            assert!(named < all / 4, "{function}: {named} of {all}");
        }
    }
}

#[test]
fn an_import_keeps_the_frames_of_importlib_and_of_the_module() {
    let (folder, program) = (Folder::new(), script("runtime_costs.py"));
    for python in pythons_with_stripped() {
        let folded = folder.sample(&[], &[&python, &program, "imports"]).folded();
        folded.assert_share("<module>;spin", "_find_and_load", 0.9);
    }
}
