//! The HTTP server, on a thread of its own that sleeps until somebody asks.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::listen::Hosts;
use super::{Listen, Status, prometheus};
use crate::{Error, Result};

const MOST_CONNECTIONS: usize = 64;
/// A connection serves one request, and is closed if that takes longer than this.
const MOST_TIME: Duration = Duration::from_secs(10);
/// After this long it makes way for a newcomer, so that idle clients cannot fail a health check.
const LEAST_TIME: Duration = Duration::from_millis(250);
const MOST_HEADER_BYTES: usize = 32 << 10;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// By path, each with its type.
const FILES: [(&str, &str, &str); 7] = [
    ("/", HTML, include_str!("page/index.html")),
    ("/page.css", "text/css", include_str!("page/page.css")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/graph.js", SCRIPT, include_str!("page/graph.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/text.js", SCRIPT, include_str!("page/text.js")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
];

/// Serves until it is dropped. The port is free again by then.
pub(crate) struct Server {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// `names` are the Host headers to answer beyond `localhost` and addresses.
    pub fn start(listen: Listen, names: &[String], status: &Arc<Status>) -> Result<Option<Self>> {
        let start = |listener| Self::start_on(listener, names.to_vec(), status.clone());
        let started = listen.bind()?.map(start).transpose();
        started.map_err(|error| Error::failed(error).within("the status page"))
    }

    fn start_on(
        listener: std::net::TcpListener,
        names: Vec<String>,
        status: Arc<Status>,
    ) -> std::io::Result<Self> {
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let hosts = Hosts {
            is_on_loopback: address.ip().is_loopback(),
            names,
        };
        let (stop, stopped) = oneshot::channel();
        let run = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().build()?.block_on(async {
                let listener = TcpListener::from_std(listener)?;
                tokio::select! {
                    () = serve(listener, routes(status, hosts)) => {}
                    _ = stopped => {}
                }
                std::io::Result::Ok(())
            })
        };
        let thread = std::thread::Builder::new().name("status".to_owned());
        let warn = |error| tracing::warn!("the job has no status page: {error}");
        let thread = thread.spawn(move || run().unwrap_or_else(warn))?;
        Ok(Self {
            address,
            running: Some((stop, thread)),
        })
    }

    pub fn announce(&self) {
        tracing::info!("status page at http://{}", self.address);
        if !self.address.ip().is_loopback() {
            tracing::warn!("the status page shows results and dead letters to all who reach it");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

/// axum's own loop limits neither the number of connections nor their time.
async fn serve(mut listener: TcpListener, routes: Router) {
    let mut open = VecDeque::<(Instant, tokio::task::JoinHandle<_>)>::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        open.retain(|(_, task)| !task.is_finished());
        if open.len() == MOST_CONNECTIONS
            && let Some((began, mut oldest)) = open.pop_front()
        {
            timeout_at(began + LEAST_TIME, &mut oldest).await.ok();
            oldest.abort();
        }
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MOST_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let task = tokio::spawn(timeout(MOST_TIME, connection));
        open.push_back((Instant::now(), task));
    }
}

fn typed(kind: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, kind)], body).into_response()
}

fn routes(status: Arc<Status>, hosts: Hosts) -> Router {
    let add_file = |routes: Router<Arc<Status>>, (path, kind, body): (_, _, &'static str)| {
        routes.route(path, get(move || async move { typed(kind, body) }))
    };
    (FILES.into_iter().fold(Router::new(), add_file))
        .route("/status.json", get(page_data))
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .layer(middleware::from_fn_with_state(Arc::new(hosts), guard))
        .with_state(status)
}

async fn guard(State(hosts): State<Arc<Hosts>>, request: Request, next: Next) -> Response {
    // These hold no records, and a scraper on another machine knows the job by any name.
    let is_open = !hosts.is_on_loopback && ["/metrics", "/healthz"].contains(&request.uri().path());
    let host = request.headers().get(header::HOST);
    let mut response = if is_open || host.is_some_and(|host| hosts.allow(host.as_bytes())) {
        next.run(request).await
    } else {
        let refusal = "This host name is unknown. Add it to the job's `allowed_hosts`.\n";
        (StatusCode::FORBIDDEN, refusal).into_response()
    };
    for (name, value) in HEADERS {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}

async fn page_data(State(status): State<Arc<Status>>) -> Response {
    let json = serde_json::to_string(&status.page()).expect("a page is plain data");
    typed("application/json", json)
}

async fn metrics(State(status): State<Arc<Status>>) -> Response {
    typed(prometheus::CONTENT_TYPE, prometheus::encode(&status))
}

async fn health(State(status): State<Arc<Status>>) -> (StatusCode, String) {
    let diagnosis = status.view().diagnose();
    match diagnosis.is_healthy() {
        true => (StatusCode::OK, "ok\n".to_owned()),
        false => (StatusCode::SERVICE_UNAVAILABLE, diagnosis.stalls()),
    }
}
