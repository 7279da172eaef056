//! The HTTP server of `status --listen`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Duration, sleep, timeout};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Past this the oldest is closed, so that idle connections can't keep a scraper out.
const MOST_CONNECTIONS: usize = 128;
const LONGEST_CONNECTION: Duration = Duration::from_secs(120);
const LONGEST_REQUEST_BYTES: usize = 16 << 10;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// The metrics, which are rendered on demand. All scrapes that are waiting share one rendering.
#[derive(Default)]
pub struct Page {
    pub wanted: Notify,
    pub text: watch::Sender<Bytes>,
}

impl Page {
    async fn next(&self) -> Bytes {
        let mut text = self.text.subscribe();
        self.wanted.notify_one();
        text.changed().await.expect("`self` holds the sender");
        text.borrow().clone()
    }
}

/// Reads `PORT` or `HOST:PORT`.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.parse::<u16>() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.to_socket_addrs().ok().and_then(|mut all| all.next()),
    };
    address.ok_or("give a port, for loopback; or a host and a port, such as 0.0.0.0:9737")
}

pub async fn serve(listener: TcpListener, page: Arc<Page>) -> Infallible {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::spawn(serve_connection(stream, page.clone())));
    }
}

async fn serve_connection(stream: TcpStream, page: Arc<Page>) {
    let service = service_fn(|request| respond(request, &page));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LONGEST_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // A failed scrape is the scraper's to report.
    let _ = timeout(LONGEST_CONNECTION, connection).await;
}

async fn respond<B>(
    request: Request<B>,
    page: &Page,
) -> hyper::http::Result<Response<Full<Bytes>>> {
    let response = Response::builder();
    match (request.uri().path(), request.method()) {
        ("/metrics", &Method::GET | &Method::HEAD) => response
            .header(CONTENT_TYPE, OPEN_METRICS)
            .body(page.next().await.into()),
        ("/metrics", _) => response
            .status(StatusCode::METHOD_NOT_ALLOWED)
            .header(ALLOW, "GET, HEAD")
            .body(Full::default()),
        _ => response
            .status(StatusCode::NOT_FOUND)
            .body("The figures are at /metrics\n".into()),
    }
}
