//! `kymo instrument`. `instrumentation` and `real_code` also run what it writes.

use object::{Object, ObjectSection};

use crate::support::{Folder, assert_refused, text};

#[test]
fn the_code_is_unchanged_and_the_plan_outlasts_stripping_and_other_versions() {
    let folder = Folder::with("loops.c");
    let read = |name| std::fs::read(folder.path(name)).unwrap();
    let original = read("app");
    folder.instrument("app", "app.inst", &["--function-exclude", "tiny"]);
    let mut bytes = read("app.inst");
    assert!(read("app") == original && bytes[64..original.len()] == original[64..]);
    assert_eq!(
        folder.shell("readelf -a app.inst 2>&1 >/dev/null; ./app.inst"),
        folder.shell("./app")
    );

    let check = |program| {
        let recorded = folder.record_unchanged(&[], &[program]);
        assert_eq!(
            ["two_loops", "branches", "tiny"].map(|it| recorded.calls(it)),
            [2, 3, 0],
            "{program}"
        );
    };
    check("./app.inst");
    folder.shell("strip -o stripped app.inst; objcopy -R .kymo app.inst removed");
    check("./stripped");
    folder
        .record_unchanged(&[], &["./removed"])
        .assert_gap("damaged or removed");
    assert_eq!(
        folder
            .record_unchanged(&["--functions=^tiny$"], &["./app.inst"])
            .region_names(),
        ["app.inst", "tiny"]
    );

    // Another version's plan has another name after the first line.
    let (start, _) = object::File::parse(&*bytes)
        .unwrap()
        .section_by_name(".kymo")
        .unwrap()
        .file_range()
        .unwrap();
    let section = &mut bytes[start as usize..];
    section[section.iter().position(|it| *it == b'\n').unwrap() + 1] = b'?';
    folder.write_program("other", bytes);
    check("./other");
}

#[test]
fn bad_input_is_refused_and_nothing_is_written() {
    let folder = Folder::with("loops.c");
    folder.compile("cc -static", "loops.c", "static");
    folder.compile("cc -static-pie", "loops.c", "static-pie");
    folder.compile("cc -c", "loops.c", "object");
    folder.instrument("app", "app.inst", &[]);
    folder.shell(
        "echo text >script; : >empty; head -c 5000 app >truncated; head -c 10 app >stub; mkfifo pipe; ln app link
         cp app arm; printf '\\267' | dd of=arm bs=1 seek=18 conv=notrunc status=none",
    );
    let before = folder.shell("ls; cksum app app.inst");
    for (input, cause) in [
        ("script", "not an ELF file"),
        ("empty", "not an ELF file"),
        ("truncated", "truncated"),
        ("stub", "truncated"),
        ("arm", "another CPU"),
        ("app.inst", "already instrumented"),
        ("static", "statically linked"),
        ("static-pie", "statically linked"),
        ("object", "not linked"),
        ("absent", "cannot read"),
        ("pipe", "not a plain file"),
    ] {
        assert_refused(
            &folder,
            &["instrument", input, "-o", "out"],
            1,
            &[input, cause],
        );
    }
    for output in ["app", "link"] {
        assert_refused(
            &folder,
            &["instrument", "app", "-o", output, "--force"],
            1,
            &["never changed"],
        );
    }
    assert_refused(
        &folder,
        &["instrument", "app", "-o", "app.inst"],
        1,
        &["--force"],
    );
    assert_refused(&folder, &["instrument", "app"], 2, &["--output"]);
    let nothing = ["instrument", "app", "-o", "out", "--functions=^tow_loops$"];
    assert_refused(
        &folder,
        &nothing,
        1,
        &["matches no function", "The nearest: two_loops"],
    );
    assert_refused(
        &folder,
        &["instrument", "app", "-o", "out", "--min-size", "99999"],
        1,
        &["--simulate"],
    );

    let script = format!(
        "trap '' XFSZ; ulimit -f 8; '{}' instrument app -o app.inst --force",
        crate::support::KYMO
    );
    let full = folder.command(&["sh", "-c", &script]).output().unwrap();
    assert!(text(&full.stderr).contains("cannot write"), "{full:?}");
    assert_eq!(folder.shell("ls; cksum app app.inst"), before);
}
