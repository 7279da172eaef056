//! `LOCK.*`: mutual exclusion with fencing and a fair queue.

mod acquire;
mod change;
mod expiry;
mod grant;
mod held;
mod quarantine;

pub use change::apply;
pub use expiry::{check_next_bound, expire, release_grant, release_next_orphan};
pub use grant::{serve_waiter, timeout_reply};

use super::Visitor;
use super::spec::Arg;
use crate::model::lock::MAX_OWNER_BYTES;
use crate::model::time::MAX_DURATION_MS;

const OWNER: Arg = Arg::short_bytes("owner", MAX_OWNER_BYTES);
const TTL: Arg = Arg::integer("ttl", 1..=MAX_DURATION_MS);

pub fn visit_all(visitor: &mut impl Visitor) {
    visitor.visit::<acquire::Acquire>();
    visitor.visit::<acquire::MAcquire>();
    visitor.visit::<held::Renew>();
    visitor.visit::<held::Release>();
    visitor.visit::<held::Info>();
}
