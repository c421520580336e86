//! The web server of `kymo view`. It listens only on loopback, and answers only requests that have
//! the secret token in its address. No request names a file.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use kymo_analysis::Summary;
use kymo_store::{Nanos, Run, TimeRange};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Index, page};

const MAX_COLUMNS: u64 = 4096;
const MAX_TRACKS: usize = 256;
const LOCAL_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

/// A server that is listening, and does not yet answer.
pub struct Server {
    listener: TcpListener,
    token: String,
}

/// What requests are answered from.
struct Site {
    token: String,
    run: Run,
    range_shown: TimeRange,
    page: String,
    index: Mutex<Index>,
    findings: fn(&Run, &Summary) -> Value,
}

/// The query string of a request. Times are nanoseconds from the run's start.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    from: i64,
    to: i64,
    columns: u64,
    /// The tracks of a tile, such as `0:12,3:1`: the position of each, and how many of its rows are
    /// wanted.
    tracks: String,
    track: usize,
    row: usize,
    text: String,
}

impl Server {
    /// Starts to listen on `port`, or on any free one if that is zero.
    pub fn bind(port: u16) -> io::Result<Self> {
        let mut secret = [0; 16];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
        Ok(Self {
            listener: TcpListener::bind((Ipv4Addr::LOCALHOST, port))?,
            token: format!("{:032x}", u128::from_le_bytes(secret)),
        })
    }

    /// The port, and the page's address with its token.
    pub fn address(&self) -> io::Result<(u16, String)> {
        let port = self.listener.local_addr()?.port();
        Ok((port, format!("http://127.0.0.1:{port}/{}/", self.token)))
    }

    /// Answers requests, and returns only if that fails. `heading` says what was run, and
    /// `findings` puts those of a time range into words.
    pub fn serve(
        self,
        run: Run,
        index: Index,
        heading: Value,
        findings: fn(&Run, &Summary) -> Value,
    ) -> io::Result<()> {
        let page = page::page(
            &page::VIEWER,
            &json!({"heading": heading, "outline": index.outline(&run)}),
        );
        let range_shown = TimeRange {
            from: Nanos(index.range_shown[0]),
            to: Nanos(index.range_shown[1]),
        };
        let site = Arc::new(Site {
            token: self.token,
            run,
            range_shown,
            page,
            index: Mutex::new(index),
            findings,
        });
        self.listener.set_nonblocking(true)?;
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(3)
            .build()?
            .block_on(async {
                let routes = axum::Router::new()
                    .fallback(axum::routing::get(respond))
                    .with_state(site);
                axum::serve(tokio::net::TcpListener::from_std(self.listener)?, routes).await
            })
    }
}

async fn respond(State(site): State<Arc<Site>>, headers: HeaderMap, uri: Uri) -> Response {
    // Another site's name can be made to lead to this machine. The port may be that of a tunnel.
    let host = headers
        .get(header::HOST)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    let (token, route) = uri
        .path()
        .get(1..)
        .and_then(|path| path.split_once('/'))
        .unwrap_or_default();
    // All bytes are compared, so that the time of the answer says nothing about the token.
    let differences = token
        .bytes()
        .zip(site.token.bytes())
        .fold(token.len() ^ site.token.len(), |all, (a, b)| {
            all | usize::from(a ^ b)
        });
    if !LOCAL_NAMES.contains(&name) || differences != 0 {
        return (
            StatusCode::FORBIDDEN,
            "Open the whole address that `kymo view` has printed.\n",
        )
            .into_response();
    }
    let (route, parameters) = match Query::try_from_uri(&uri) {
        Ok(Query(parameters)) => (route.to_owned(), parameters),
        Err(error) => return error.into_response(),
    };
    let kind = if route.is_empty() {
        "text/html; charset=utf-8"
    } else {
        "application/json"
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    match tokio::task::spawn_blocking(move || site.answer(&route, &parameters)).await {
        Ok(Ok(Some(body))) => (headers, body).into_response(),
        Ok(Ok(None)) => (StatusCode::NOT_FOUND, "There is no such page.\n").into_response(),
        Ok(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        Err(_) => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "Kymo has failed. Please report this.\n",
        )
            .into_response(),
    }
}

impl Site {
    /// The body for a route, or `None` if there is no such route.
    fn answer(&self, route: &str, parameters: &Parameters) -> kymo_store::Result<Option<String>> {
        let run = &self.run;
        let index = || self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let [from, to] = [parameters.from, parameters.to]
            .map(|offset| run.start.time.0.saturating_add_signed(offset));
        Ok(match route {
            "" => Some(self.page.clone()),
            "picture" => {
                let pairs = parameters
                    .tracks
                    .split(',')
                    .filter_map(|pair| pair.split_once(':'));
                let tracks = Vec::from_iter(
                    pairs
                        .filter_map(|(id, rows)| id.parse().ok().zip(rows.parse().ok()))
                        .take(MAX_TRACKS),
                );
                serde_json::to_string(&index().tile(
                    run,
                    &tracks,
                    TimeRange {
                        from: Nanos(from),
                        to: Nanos(to),
                    },
                    parameters.columns.min(MAX_COLUMNS),
                )?)
                .ok()
            }
            "details" => Some(
                index()
                    .details(run, (parameters.track, parameters.row), from)?
                    .to_string(),
            ),
            "search" => Some(index().search(run, &parameters.text, from)?.to_string()),
            "range" => {
                let range_shown = TimeRange {
                    from: Nanos(from.max(self.range_shown.from.0)),
                    to: Nanos(to.min(self.range_shown.to.0)),
                };
                let summary = Summary::of(run, range_shown, &mut |_| ())?;
                let flames = kymo_report::html::flames(run, &summary);
                let findings = (self.findings)(run, &summary);
                Some(json!({"flames": flames, "findings": findings}).to_string())
            }
            _ => None,
        })
    }
}
