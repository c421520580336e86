//! What a run holds is its user's alone, and holds no secrets. Those here are made up.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use crate::support::{Folder, KYMO, Live, repository, succeed, text};

#[test]
fn secrets_are_in_no_run_and_no_export_and_the_program_still_has_them() {
    let folder = Folder::new();
    folder.write(
        "app.py",
        "import sys\ndef use(key): print(key)\nuse(sys.argv[1])\n",
    );
    let variables = [
        "env",
        "MY_TOKEN=hidden-one",
        "DATABASE=db://me:hidden-two@here/all",
        "A_KEY=/kept/path",
        KYMO,
    ];
    let script = "PGPASSWORD='hidden three' API_KEY=$OTHER /usr/bin/python3 app.py \"$@\"";
    let arguments = [
        ("hidden-one", "***"),
        ("a:hidden-two:b", "a:***:b"),
        ("--api-key=hidden4", "--api-key=***"),
        (
            "Aws_Secret_Access_Key=hidden5=",
            "Aws_Secret_Access_Key=***",
        ),
        ("https://me:hidden6@here/a@b", "https://me:***@here/a@b"),
        ("--max-tokens=512", "--max-tokens=512"),
        ("/kept/path", "/kept/path"),
    ];
    let command = [&["sh", "-c", script, "sh"][..], &arguments.map(|it| it.0)].concat();
    let recorded = folder.record_by(&variables, &["--python", "--python-arguments"], &command);
    assert_eq!(text(&recorded.output.stdout), "hidden-one\n");
    let masked = script.replace("'hidden three'", "***");
    let expected = format!("sh -c {masked} sh {}", arguments.map(|it| it.1).join(" "));
    assert_eq!(recorded.list("processes")[0]["command"], expected);
    assert!(recorded.calls("use") == 1 && !text(&recorded.output.stderr).contains("hidden"));
    for format in ["rocpd", "perfetto", "chrome", "json", "firefox", "timemory"] {
        recorded.export(format, &[]);
        assert_eq!(folder.shell("grep -rl hidden . || true"), "");
    }
    // Text can be found there in that way.
    folder.shell("grep -q max-tokens run.kymo/*/catalog");
}

#[test]
fn secrets_are_in_no_file_of_a_front_end() {
    let folder = Folder::new();
    let variables = "MY_TOKEN=hidden-one COPY=a:hidden-one KEYS=hidden2 OPTIONS=--password=hidden3 \
        DATABASE=db://me:hidden4@here ROCPROFSYS_INPUT_PREFIX=hidden-one";
    let command =
        "sh -c 'echo $1' sh hidden-one --api-key=hidden5 https://me:hidden6@here --max-tokens=512";
    for (tool, file) in [
        (
            "rocprof-sys-run -TPS --use-rocpd --time-output off --use-pid off -o out",
            "metadata.json",
        ),
        (
            "rocprofv3 -r -f csv json pftrace rocpd --summary-groups hidden-one --output-config -d out -o t",
            "t_results.json",
        ),
    ] {
        let said = folder.shell(&format!("{variables} '{KYMO}' compat {tool} -- {command}"));
        assert_eq!(said, "hidden-one\n");
        assert_eq!(folder.shell("grep -rl hidden out || true"), "", "{tool}");
        // The rest of the command can be found there in that way.
        folder.shell(&format!("grep -q max-tokens=512 out/{file} && rm -r out"));
    }
}

#[test]
fn another_user_reaches_no_run_no_socket_and_no_shared_memory() {
    let folder = Folder::with("endings.c");
    let stranger = folder.unprivileged();
    let mut live = Live::start(&folder);
    assert_eq!(
        folder.shell("stat -c %a run.kymo run.kymo/part-*"),
        "700\n700\n"
    );
    let socket = folder.shell("cat run.kymo/*/control");
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket.trim()).unwrap()).unwrap();
    // Only root can become another user.
    if let Some(user) = stranger.get(..4).filter(|it| it[0] == "setpriv") {
        let attempt = |words: &[&str]| folder.command(&[user, words].concat()).output().unwrap();
        let address = format!("KYMO_RECORDER=socket={}", socket.trim());
        let status = ["env", &address, "./kymo", "control", "status"];
        succeed(&mut folder.command(&status));
        let memory = format!("/proc/{}/map_files", live.program);
        for words in [
            &status[..],
            &["./kymo", "report", "run.kymo"],
            &["ls", &memory],
        ] {
            assert!(!attempt(words).status.success(), "{words:?}");
        }
    }
    let shared = folder.shell(&format!(
        "awk '$2 ~ /s$/ {{ print $6 }}' /proc/{}/maps",
        live.program
    ));
    assert!(
        !shared.is_empty() && shared.lines().all(|it| it.starts_with("/memfd:")),
        "{shared}"
    );
    live.work(5);
    assert_eq!(live.finish().1.calls("work"), 5);
}

#[test]
fn the_secrets_of_flags_headers_and_json_reach_no_run_page_or_front_end() {
    let folder = Folder::new();
    let command = "sh -c 'sh -c : --token hidden1' sh --password hidden2 -u me:hidden3 \
        -H 'Authorization: Bearer hidden4' '{\"api_key\": \"hidden5\", \"steps\": 3}'";
    folder.shell(&format!(
        "'{KYMO}' run -o run.kymo -- {command} 2>said; '{KYMO}' report run.kymo --html page.html; \
         '{KYMO}' compat rocprof-sys-run -o out -- {command}"
    ));
    assert_eq!(folder.shell("grep -rl 'hidden[0-9]' . || true"), "");
    folder.shell("grep -q steps page.html && grep -rq steps out --include='metadata*.json'");
}

#[test]
fn a_password_that_is_an_ordinary_word_leaves_the_names_in_the_code_alone() {
    let folder = Folder::new();
    folder.write(
        "postgres.c",
        "#include <kymo.h>\nvoid postgres_main(void) { kymo_mark(\"as postgres\"); \
         for (volatile int i = 0; i < 50000000; i++) {} }\nint main(void) { postgres_main(); }\n",
    );
    folder.shell(&format!(
        "cc -g -I'{}' postgres.c -o postgres",
        repository("api/include")
    ));
    let kymo = ["env", "POSTGRES_PASSWORD=postgres", KYMO];
    let recorded = folder.record_by(&kymo, &["--functions"], &["./postgres", "postgres"]);
    assert_eq!(
        (recorded.calls("postgres_main"), recorded.calls("as ***")),
        (1, 1)
    );
    assert!(recorded.function("postgres_main", "self") > 0.0);
    let file = recorded.named("regions", "postgres_main")["file"]
        .as_str()
        .unwrap();
    assert!(file.ends_with("postgres.c"), "{file}");
    assert_eq!(recorded.list("per_thread")[0]["name"], "postgres");
    assert_eq!(recorded.list("processes")[0]["command"], "./postgres ***");
}

#[test]
fn a_page_with_source_lines_says_so_and_a_switch_leaves_them_out() {
    let folder = Folder::new();
    let line = "for (volatile int trade_lore = 0; trade_lore < 50000000; trade_lore++) {}";
    folder.write("app.c", format!("int main(void) {{\n{line}\n}}\n"));
    folder.shell("cc -g app.c -o app");
    folder.sample(&[], &["./app"]);
    for (flags, has_source) in [(&[][..], true), (&["--no-source"], false)] {
        let mut report = folder.kymo(&["report", "run.kymo", "--html", "page.html", "--force"]);
        let output = report.args(flags).output().unwrap();
        let page = std::fs::read_to_string(folder.path("page.html")).unwrap();
        assert!(output.status.success());
        assert_eq!(page.contains("trade_lore"), has_source);
        assert_eq!(
            text(&output.stderr).contains("lines of source code"),
            has_source
        );
    }
}
