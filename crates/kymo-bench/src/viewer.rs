//! How soon the viewer answers on a large run, and how large its HTML report is.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::row::Row;
use crate::tracing::FIB_FLAGS;
use crate::workbench::Workbench;

/// Those of `fib(38)`.
const CALLS: u64 = 126_491_971;
/// A wide screen, with every row of the call stack open.
const TRACKS: usize = 40;

struct Viewer {
    kymo: Child,
    address: String,
}

impl Viewer {
    fn start(bench: &Workbench) -> Result<Self> {
        let kymo = bench
            .command("kymo view run", &[])?
            .stdout(Stdio::piped())
            .spawn()?;
        let mut viewer = Self {
            kymo,
            address: String::new(),
        };
        let output = viewer
            .kymo
            .stdout
            .as_mut()
            .context("the viewer has no output")?;
        BufReader::new(output).read_line(&mut viewer.address)?;
        Ok(viewer)
    }

    fn get(&self, route: &str) -> Result<String> {
        let address = self
            .address
            .trim()
            .strip_prefix("http://")
            .and_then(|it| it.split_once('/'));
        let (socket, token) = address.context("the viewer gave no address")?;
        let (mut stream, mut reply) = (TcpStream::connect(socket)?, String::new());
        stream.write_all(
            format!("GET /{token}{route} HTTP/1.0\r\nHost: {socket}\r\n\r\n").as_bytes(),
        )?;
        stream.read_to_string(&mut reply)?;
        ensure!(
            reply.starts_with("HTTP/1.0 200"),
            "the viewer refused {route}"
        );
        Ok(reply.split_once("\r\n\r\n").unwrap_or_default().1.into())
    }

    /// Returns the seconds that it took.
    fn draw(&self, from: u64, to: u64) -> Result<f64> {
        let began = Instant::now();
        let tracks = Vec::from_iter((0..TRACKS).map(|it| format!("{it}:64"))).join(",");
        let picture = self.get(&format!(
            "picture?columns=1920&tracks={tracks}&from={from}&to={to}"
        ))?;
        let seconds = began.elapsed().as_secs_f64();
        let picture: Value = serde_json::from_str(&picture)?;
        let mut names = picture["names"].as_object().into_iter().flatten();
        ensure!(
            names.any(|it| it.1[0] == "fib"),
            "the picture lacks the calls"
        );
        Ok(seconds)
    }

    fn peak_megabytes(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.kymo.id()))?;
        let words = status
            .split_whitespace()
            .skip_while(|it| *it != "VmHWM:")
            .nth(1);
        Ok(words.context("the viewer has ended")?.parse::<f64>()? * 1024e-6)
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        let _ = self.kymo.kill().and_then(|()| self.kymo.wait());
    }
}

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("fib", FIB_FLAGS)?;
    bench.run("kymo run -o run --functions -- ./fib 38", &[])?;
    let reading = Instant::now();
    bench.ensure_calls("run", "fib", CALLS)?;
    let reading = reading.elapsed().as_secs_f64();
    let elapsed = bench.report("run")?["elapsed_ns"]
        .as_u64()
        .context("the run has no length")?;
    let open = || {
        let began = Instant::now();
        let viewer = Viewer::start(bench)?;
        viewer.get("")?;
        viewer.draw(0, elapsed)?;
        anyhow::Ok((began.elapsed().as_secs_f64(), viewer))
    };
    let (first, viewer) = open()?;
    let mut slowest = 0.0f64;
    for length in (1..).map(|it| elapsed >> it).take_while(|it| *it >= 100) {
        for from in [1, 2, 3].map(|it| (elapsed - length) / 4 * it) {
            slowest = slowest.max(viewer.draw(from, from + length)?);
        }
    }
    // The page asks for this as it opens.
    viewer.get(&format!("range?from=0&to={elapsed}"))?;
    let (megabytes, indexed) = (viewer.peak_megabytes()?, open()?.0);
    bench.run("kymo report run --html report.html", &[])?;
    Ok(vec![
        Row::new(
            &format!("The viewer's first picture of {CALLS} calls"),
            first,
            "s",
        )
        .limit("`kymo report`", reading)
        .at_most(5.0),
        Row::new("The same, once indexed", indexed, "s").at_most(1.0),
        Row::new("The slowest zoom", slowest * 1e3, "ms").at_most(100.0),
        Row::new("The server's memory", megabytes, "MB").at_most(500.0),
        Row::new("The HTML report", bench.bytes("report.html")? / 1e6, "MB").at_most(10.0),
    ])
}
