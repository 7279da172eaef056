//! The shop's requests, which are the same in every run, and their sending at a fixed rate.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::http::{Site, TIMEOUT};

pub const PRODUCTS: u64 = 200_000;
pub const CATEGORIES: u64 = 500;
/// Every product's, in `examples/shop/seed.sql`.
pub const FIRST_PRICE: u64 = 1000;
const ZIPF_EXPONENT: f64 = 0.99;
/// The most requests in flight. Any more start late, which counts in their latency.
const SENDERS: usize = 128;

/// Requests a second. Spring Data Redis sets the limit: its locking writer loads one row at a time.
pub fn rate() -> usize {
    testkit::setting("SHOP_RATE", 150) as usize
}

#[derive(Clone, Copy)]
pub enum Request {
    Product(u64),
    Category(u64),
    SetPrice(Product),
}

#[derive(Clone, Copy, Deserialize)]
pub struct Product {
    pub id: u64,
    pub price: u64,
}

/// A request, and what came of it.
pub struct Exchange {
    pub request: Request,
    pub due: Instant,
    pub began: Instant,
    pub ended: Instant,
    /// The products that it showed: none for a 404.
    pub reply: Result<Vec<Product>, String>,
}

/// No two writes set the same price, so a price tells which write a read saw.
pub fn requests(count: usize) -> Vec<Request> {
    let weights = (1..=PRODUCTS).map(|rank| (rank as f64).powf(-ZIPF_EXPONENT));
    let running_total = |total: &mut f64, weight| {
        *total += weight;
        Some(*total)
    };
    let totals: Vec<_> = weights.scan(0.0, running_total).collect();
    let request = |n: u64| {
        let draw = random(("id", n));
        let point = draw as f64 / u64::MAX as f64 * totals[totals.len() - 1];
        let id = 1 + totals.partition_point(|&total| total < point) as u64;
        let price = FIRST_PRICE + 1 + n;
        match random(("kind", n)) % 100 {
            ..75 => Request::Product(id),
            75..85 => Request::Product(PRODUCTS + 1 + draw % 1_000_000_000),
            85..95 => Request::Category(1 + draw % CATEGORIES),
            _ => Request::SetPrice(Product { id, price }),
        }
    };
    (0..count as u64).map(request).collect()
}

/// `DefaultHasher::new` has fixed keys, so this is the same in every run.
fn random(seed: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish()
}

/// Sends each request when it is due, to the sites in turn, whether or not earlier ones have ended.
pub fn play(requests: &[Request], sites: &[Site]) -> Vec<Exchange> {
    // Leaves time to start the threads.
    let start = Instant::now() + Duration::from_millis(100);
    let (next, rate) = (AtomicUsize::new(0), rate() as f64);
    let send_next = || {
        let n = next.fetch_add(1, Relaxed);
        let request = *requests.get(n)?;
        let due = start + Duration::from_secs_f64(n as f64 / rate);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        Some(exchange(request, due, &sites[n % sites.len()]))
    };
    thread::scope(|scope| {
        let sender = |_| scope.spawn(|| std::iter::from_fn(send_next).collect::<Vec<_>>());
        let senders: Vec<_> = (0..SENDERS).map(sender).collect();
        let exchanges = senders.into_iter().map(|sender| sender.join());
        exchanges.flat_map(|sent| sent.expect("it ends")).collect()
    })
}

fn exchange(request: Request, due: Instant, site: &Site) -> Exchange {
    let (path, json) = match request {
        Request::Product(id) => (format!("/products/{id}"), None),
        Request::Category(id) => (format!("/categories/{id}"), None),
        Request::SetPrice(Product { id, price }) => (
            format!("/products/{id}"),
            Some(format!(r#"{{"price":{price}}}"#)),
        ),
    };
    let began = Instant::now();
    // Keeps the run short even if a variant falls far behind.
    let response = match began - due < TIMEOUT {
        true => site.request(&path, json.as_deref()),
        false => Err(ErrorKind::TimedOut.into()),
    };
    let ended = Instant::now();
    let reply = match (request, response) {
        (Request::Category(_), Ok((200, body))) => parse(&body),
        (_, Ok((200, body))) => parse(&body).map(|product| vec![product]),
        (Request::Product(_), Ok((404, _))) => Ok(Vec::new()),
        (_, Ok((status, _))) => Err(format!("status {status}")),
        (_, Err(error)) => Err(error.to_string()),
    };
    Exchange {
        request,
        due,
        began,
        ended,
        reply: reply.map_err(|error| format!("{path}: {error}")),
    }
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| error.to_string())
}
