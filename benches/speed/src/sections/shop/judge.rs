//! Finds the reads that showed what the database no longer held.
//!
//! Two writes that overlap may commit in either order, so either's price is right. A price is wrong
//! only if its write had returned before another began, and that one returned before the read began.

use std::collections::HashMap;
use std::time::Instant;

use super::traffic::{CATEGORIES, Exchange, FIRST_PRICE, PRODUCTS, Product, Request};

const PAGE_SIZE: u64 = 20;

struct Write {
    price: u64,
    began: Instant,
    /// `None` if it failed: it may then commit at any time, or never.
    returned: Option<Instant>,
}

/// Counts those of `measured`. The writes of `earlier` count as history.
pub fn wrong_answers(earlier: &[Exchange], measured: &[Exchange]) -> usize {
    let mut writes: HashMap<u64, Vec<Write>> = HashMap::new();
    for exchange in earlier.iter().chain(measured) {
        if let Request::SetPrice(Product { id, price }) = exchange.request {
            writes.entry(id).or_default().push(Write {
                price,
                began: exchange.began,
                returned: exchange.reply.is_ok().then_some(exchange.ended),
            });
        }
    }
    let is_wrong = |read: &&Exchange| {
        let (Some(ids), Ok(shown)) = (expected_ids(read.request), &read.reply) else {
            return false;
        };
        let is_old = |product: &Product| {
            let writes = writes.get(&product.id).map_or(&[][..], Vec::as_slice);
            is_outdated(product.price, read.began, writes)
        };
        !shown.iter().map(|product| product.id).eq(ids) || shown.iter().any(is_old)
    };
    measured.iter().filter(is_wrong).count()
}

/// The products that a read must show. `None` for a write.
fn expected_ids(request: Request) -> Option<Vec<u64>> {
    match request {
        Request::Product(id) => Some(Vec::from_iter((id <= PRODUCTS).then_some(id))),
        Request::Category(id) => Some((0..PAGE_SIZE).map(|n| id + n * CATEGORIES).collect()),
        Request::SetPrice(_) => None,
    }
}

fn is_outdated(price: u64, read_began: Instant, writes: &[Write]) -> bool {
    let before = |write: &Write, time| write.returned.is_some_and(|returned| returned < time);
    let mut finished = writes.iter().filter(|write| before(write, read_began));
    match writes.iter().find(|write| write.price == price) {
        Some(seen) => finished.any(|newer| before(seen, newer.began)),
        None => price != FIRST_PRICE || finished.next().is_some(),
    }
}
