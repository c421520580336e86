//! Serves the viewer on loopback, to whoever has its address. No request names a file.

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

const MOST_COLUMNS: u64 = 4096;
const MOST_TRACKS: usize = 256;
const LOCAL_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

/// It listens from its creation on.
pub struct Server {
    listener: TcpListener,
    token: String,
}

struct Site {
    token: String,
    run: Run,
    window: TimeRange,
    page: String,
    index: Mutex<Index>,
    findings: fn(&Run, &Summary) -> Value,
}

/// Times are nanoseconds from the run's start.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Question {
    from: i64,
    to: i64,
    columns: u64,
    /// Such as `0:12,3:1`: positions, and their rows.
    tracks: String,
    track: usize,
    row: usize,
    text: String,
}

impl Server {
    /// With a port of zero, any that is free.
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

    /// Returns only if it fails. `heading` says what was run, and `findings` words those of a range.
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
        let window = TimeRange {
            from: Nanos(index.window[0]),
            to: Nanos(index.window[1]),
        };
        let site = Arc::new(Site {
            token: self.token,
            run,
            window,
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
        .and_then(|it| it.to_str().ok())
        .unwrap_or_default();
    let name = host
        .rsplit_once(':')
        .filter(|it| it.1.parse::<u16>().is_ok())
        .map_or(host, |it| it.0);
    let (token, route) = uri
        .path()
        .get(1..)
        .and_then(|it| it.split_once('/'))
        .unwrap_or_default();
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
    let (route, question) = match Query::try_from_uri(&uri) {
        Ok(Query(question)) => (route.to_owned(), question),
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
    match tokio::task::spawn_blocking(move || site.answer(&route, &question)).await {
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
    fn answer(&self, route: &str, question: &Question) -> kymo_store::Result<Option<String>> {
        let (run, index) = (&self.run, || {
            self.index.lock().unwrap_or_else(PoisonError::into_inner)
        });
        let [from, to] =
            [question.from, question.to].map(|it| run.start.time.0.saturating_add_signed(it));
        Ok(match route {
            "" => Some(self.page.clone()),
            "picture" => {
                let pairs = question
                    .tracks
                    .split(',')
                    .filter_map(|it| it.split_once(':'));
                let tracks = Vec::from_iter(
                    pairs
                        .filter_map(|(id, rows)| id.parse().ok().zip(rows.parse().ok()))
                        .take(MOST_TRACKS),
                );
                serde_json::to_string(&index().picture(
                    run,
                    &tracks,
                    TimeRange {
                        from: Nanos(from),
                        to: Nanos(to),
                    },
                    question.columns.min(MOST_COLUMNS),
                )?)
                .ok()
            }
            "details" => Some(
                index()
                    .details(run, (question.track, question.row), from)?
                    .to_string(),
            ),
            "search" => Some(index().search(run, &question.text, from)?.to_string()),
            "range" => {
                let window = TimeRange {
                    from: Nanos(from.max(self.window.from.0)),
                    to: Nanos(to.min(self.window.to.0)),
                };
                let summary = Summary::of(run, window, &mut |_| ())?;
                Some(json!({"flames": kymo_report::html::flames(run, &summary), "findings": (self.findings)(run, &summary)}).to_string())
            }
            _ => None,
        })
    }
}
