//! The section `viewer`: how soon the server of `kymo view` answers the requests that its page makes
//! for a recording of over a hundred million calls, and how large that recording's HTML report is.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::row::Row;
use crate::tracing::FIB_FLAGS;
use crate::workbench::Workbench;

/// How many calls `fib(38)` makes.
const CALLS: u64 = 126_491_971;
/// How many tracks a request asks for: a large screen, with every row of the call stack open.
const TRACKS: usize = 40;

/// A running `kymo view`, which is ended when this is dropped.
struct Viewer {
    kymo: Child,
    /// The URL that it has printed, which ends in its access token.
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

    /// Requests `route`, and returns the body of the reply.
    fn get(&self, route: &str) -> Result<String> {
        let address = self.address.trim().strip_prefix("http://");
        let (socket, token) = address
            .and_then(|address| address.split_once('/'))
            .context("the viewer gave no address")?;
        let mut stream = TcpStream::connect(socket)?;
        stream.write_all(
            format!("GET /{token}{route} HTTP/1.0\r\nHost: {socket}\r\n\r\n").as_bytes(),
        )?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        ensure!(
            reply.starts_with("HTTP/1.0 200"),
            "the viewer refused {route}"
        );
        let (_headers, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
        Ok(body.into())
    }

    /// Requests the timeline between two times, and returns the seconds until the reply.
    fn draw(&self, from: u64, to: u64) -> Result<f64> {
        let began = Instant::now();
        let tracks = Vec::from_iter((0..TRACKS).map(|track| format!("{track}:64"))).join(",");
        let picture = self.get(&format!(
            "picture?columns=1920&tracks={tracks}&from={from}&to={to}"
        ))?;
        let seconds = began.elapsed().as_secs_f64();
        let picture: Value = serde_json::from_str(&picture)?;
        let mut names = picture["names"].as_object().into_iter().flatten();
        ensure!(
            names.any(|(_, name)| name[0] == "fib"),
            "the picture lacks the calls"
        );
        Ok(seconds)
    }

    fn peak_megabytes(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.kymo.id()))?;
        let kilobytes = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:")
            .nth(1);
        Ok(kilobytes.context("the viewer has ended")?.parse::<f64>()? * 1024e-6)
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        let _ = self.kymo.kill().and_then(|()| self.kymo.wait());
    }
}

/// Measures opening the viewer twice, zooming in it, and the HTML report.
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
    // Zoom in by halves down to 100 ns, at three places.
    let lengths = (1..).map(|halvings| elapsed >> halvings);
    for length in lengths.take_while(|length| *length >= 100) {
        for quarter in 1..=3 {
            let from = (elapsed - length) / 4 * quarter;
            slowest = slowest.max(viewer.draw(from, from + length)?);
        }
    }
    // The page asks for this as it opens.
    viewer.get(&format!("range?from=0&to={elapsed}"))?;
    let megabytes = viewer.peak_megabytes()?;
    let (indexed, _) = open()?;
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
