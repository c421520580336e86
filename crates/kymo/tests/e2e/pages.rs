//! The HTML report and the viewer, in headless Chromium, and what the viewer's server answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{
    Capture, Folder, Mpi, Synthetic, assert_refused, replay, repository, succeed, take_all_cpus,
};

/// `kymo view run.kymo`
struct Viewer {
    kymo: Child,
    address: String,
}

impl Viewer {
    fn start(folder: &Folder) -> Self {
        let mut kymo = folder
            .kymo(&["view", "run.kymo"])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let first_line =
            |from: &mut dyn Read| BufReader::new(from).lines().next().unwrap().unwrap();
        let address = first_line(kymo.stdout.as_mut().unwrap());
        assert!(first_line(kymo.stderr.as_mut().unwrap()).contains("ssh -L"));
        Self { kymo, address }
    }

    /// `{}` in `path` stands for the token. Returns the status and the body.
    fn get(&self, host: &str, path: &str) -> (u16, String) {
        let [_, _, socket, token, _] = Vec::from_iter(self.address.split('/'))[..] else {
            panic!()
        };
        let (mut stream, mut reply) = (TcpStream::connect(socket).unwrap(), String::new());
        write!(
            stream,
            "GET {} HTTP/1.0\r\nHost: {host}\r\n\r\n",
            path.replace("{}", token)
        )
        .unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (
            reply[9..12].parse().unwrap(),
            reply.split_once("\r\n\r\n").unwrap().1.into(),
        )
    }

    fn ask(&self, question: &str) -> Value {
        serde_json::from_str(&self.get("localhost:1", &format!("/{{}}/{question}")).1).unwrap()
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        let _ = self.kymo.kill().and_then(|()| self.kymo.wait());
    }
}

fn click_through_report(folder: &Folder, name: &str, texts: &[&str]) {
    succeed(&mut folder.kymo(&["report", "run.kymo", "--html", "report.html", "--force"]));
    succeed(
        folder
            .command(&[
                "node",
                &repository("scripts/browser/report.js"),
                "report.html",
                name,
            ])
            .args(texts),
    );
}

fn click_through_viewer(folder: &Folder, name: &str, events: &[&str]) {
    let viewer = Viewer::start(folder);
    succeed(
        folder
            .command(&[
                "node",
                &repository("scripts/browser/viewer.js"),
                &viewer.address,
                name,
            ])
            .args(events),
    );
}

#[test]
fn a_cpu_run_with_a_hostile_name() {
    take_all_cpus();
    let (folder, name) = (Folder::new(), "<img src=x onerror=alert(1)></script><!--");
    folder.compile(
        "cc -O2 -g -pthread",
        &repository("workloads/faults.c"),
        "app",
    );
    succeed(&mut folder.command(&[
        "objcopy",
        "--strip-debug",
        "--redefine-sym",
        &format!("solve={}", name.replace(['=', ' '], "/")),
        "app",
        "renamed",
    ]));
    folder.sample(&["--functions"], &["./app", "lock"]);
    click_through_report(
        &folder,
        "cpu",
        &[
            "Lock contention",
            "update_table",
            "WORK(parse, 3)",
            "Critical path",
        ],
    );
    click_through_viewer(&folder, "cpu", &["update_table"]);
    assert_refused(
        &folder,
        &["report", "run.kymo", "--html", "report.html"],
        1,
        &["--force"],
    );

    folder.sample(&["--functions"], &["./renamed", "hot", name]);
    click_through_report(&folder, "hostile", &[&name.replace(['=', ' '], "/"), name]);
    click_through_viewer(&folder, "hostile", &["</script>"]);
}

#[test]
fn an_mpi_run_has_its_matrix_and_arrows() {
    take_all_cpus();
    let folder = Mpi::Open.with("mpi_steps.c");
    Mpi::Open.record(&folder, 4, &[], &["./app", "8", "late", "2"]);
    click_through_report(
        &folder,
        "mpi",
        &["Rank straggler", "Messages", "Over the ranks"],
    );
    click_through_viewer(
        &folder,
        "mpi",
        &["MPI_Sendrecv_replace", "MPI_Sendrecv_replace"],
    );
}

#[test]
fn pytorchs_kernels_lead_to_their_launches() {
    take_all_cpus();
    let folder = Folder::new();
    replay(&folder, "train-start", |_| ());
    click_through_report(&folder, "pytorch", &["GPU idle", "Kernels"]);
    click_through_viewer(&folder, "pytorch", &["layer_norm", "Launch"]);
}

#[test]
fn counted_and_sampled_kernels_have_a_roofline_and_hot_lines() {
    take_all_cpus();
    let folder = Folder::new();
    Capture::timed("roofline", &["roofline"]).replay(&folder);
    click_through_report(
        &folder,
        "roofline",
        &["Roofline", "SoftMax", "89.7% of its roof, which is compute"],
    );
    Capture::timed("pc-memory", &[]).replay(&folder);
    click_through_report(
        &folder,
        "lines",
        &["lines.cu:22", "long_scoreboard", "IADD3"],
    );
}

#[test]
fn causal_experiments_have_curves() {
    take_all_cpus();
    let folder = Folder::new();
    folder.compile("cc -O2 -pthread", &repository("workloads/rounds.c"), "app");
    succeed(&mut folder.kymo(&[
        "causal",
        "-o",
        "run.kymo",
        "-s",
        "50,100",
        "--progress",
        "run_round",
        "./app",
        "2.5",
        "20",
        "10",
    ]));
    click_through_report(
        &folder,
        "causal",
        &["The fall in the period of run_round", "long_work"],
    );
}

/// So many calls are drawn from the index, and a few from the run.
#[test]
fn pictures_agree_at_every_zoom_and_the_index_is_only_a_cache() {
    let folder = Folder::new();
    Synthetic::record(&folder, |run| {
        run.region("all", [0, 30_000_000], |run| {
            let burst = |run: &mut Synthetic, from: u64| {
                (from..from + 3_000_000)
                    .for_each(|at| run.region("tiny", [at * 4, at * 4 + 3], |_| ()))
            };
            burst(run, 0);
            run.region("rare", [14_000_000, 14_000_001], |_| ());
            run.region("long", [15_000_000, 16_000_000], |_| ());
            burst(run, 4_500_000);
        })
    });
    let slices = |viewer: &Viewer, [from, to]: [u64; 2], wanted: &str| {
        let picture = viewer.ask(&format!(
            "picture?tracks=0:9&from={}&to={}&columns=500",
            from * 1000,
            to * 1000
        ));
        let all = picture["tracks"]["0"]["rows"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it.as_array().unwrap());
        assert!(all.clone().count() < 1500);
        let named = all.filter(|it| picture["names"][it[2].to_string()][0] == wanted);
        Vec::from_iter(named.map(|it| [0, 1].map(|side| it[side].as_u64().unwrap() / 1000)))
    };
    for damage in [
        "true",
        "test -s run.kymo/*/index",
        "truncate -s -9 run.kymo/*/index",
    ] {
        folder.shell(damage);
        let (viewer, whole) = (Viewer::start(&folder), [0, 30_000_000]);
        assert_eq!(
            (
                slices(&viewer, whole, "all"),
                slices(&viewer, whole, "long")
            ),
            (vec![whole], vec![[15_000_000, 16_000_000]])
        );
        assert_eq!(slices(&viewer, whole, "rare")[0][0], 14_000_000);
        assert_eq!(
            slices(&viewer, [20_000_000, 20_000_012], "tiny"),
            [0, 4, 8].map(|it| [20_000_000 + it, 20_000_003 + it])
        );
        let [all, next] =
            ["details?track=0&row=0&from=5000", "search?text=RARE&from=0"].map(|it| viewer.ask(it));
        assert_eq!(
            [&all["name"], &all["end"], &next["start"]],
            [
                &json!("all"),
                &json!(30_000_000_000u64),
                &json!(14_000_000_000u64)
            ]
        );
    }
    succeed(&mut folder.kymo(&["report", "run.kymo", "--html", "report.html"]));
    assert!(folder.path("report.html").metadata().unwrap().len() < 1 << 20);
}

#[test]
fn the_server_wants_its_token_and_a_local_name() {
    let folder = Folder::new();
    Synthetic::record(&folder, |run| run.region("only", [0, 10], |_| ()));
    let viewer = Viewer::start(&folder);
    for (host, path, status) in [
        ("127.0.0.1:9", "/{}/", 200),
        ("localhost", "/", 403),
        ("localhost", "/{}0/", 403),
        ("localhost", "//picture", 403),
        ("localhost.example", "/{}/", 403),
        ("example:80", "/{}/picture", 403),
        ("localhost", "/{}/../run.kymo", 404),
        ("localhost", "/{}/picture?from=soon", 400),
        (
            "localhost",
            "/{}/picture?tracks=0:0,0:99999,7:1,x&from=9&to=-9&columns=0",
            200,
        ),
        (
            "localhost",
            "/{}/picture?tracks=0:1&from=-9223372036854775808&to=9223372036854775807&columns=1",
            200,
        ),
        ("localhost", "/{}/details?track=5&row=5", 200),
        ("localhost", "/{}/range?from=9&to=-9", 200),
    ] {
        assert_eq!(viewer.get(host, path).0, status, "{host} {path}");
    }
    let port = viewer.address.split([':', '/']).nth(4).unwrap();
    assert_refused(
        &folder,
        &["view", "run.kymo", "--port", port],
        1,
        &["--port"],
    );
}
