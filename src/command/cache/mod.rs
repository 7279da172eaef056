//! `CACHE.*`: one loader for a key, and an old row never overwrites a newer one.

mod attempt;
pub mod cluster_purge;
mod edit;
mod info;
mod invalidate;
mod lease;
mod lifetime;
mod purge;
mod read;
mod store;
mod waiter;

pub use attempt::read_without_lease;
pub use edit::reset_ttl;
pub use lease::abort_grant;
pub use waiter::{ask_again, serve_waiter, timeout_reply};

use super::Visitor;
use super::spec::{Arg, KeyAccess};
use crate::model::entry::MAX_VERSION;

const READ_KEY: Arg = Arg::key("key", KeyAccess::Read);
const WRITE_KEY: Arg = Arg::key("key", KeyAccess::Write);
const VERSION: Arg = Arg::integer("n", 0..=MAX_VERSION).option(
    "VERSION",
    "Makes n the lowest row version that the entry accepts.",
);

pub fn visit_all(visitor: &mut impl Visitor) {
    visitor.visit::<read::LockGet>();
    visitor.visit::<read::MLockGet>();
    visitor.visit::<read::Get>();
    visitor.visit::<store::Fill>();
    visitor.visit::<store::Absent>();
    visitor.visit::<lease::Abort>();
    visitor.visit::<lease::Renew>();
    visitor.visit::<store::Set>();
    visitor.visit::<invalidate::Invalidate>();
    visitor.visit::<invalidate::BeginWrite>();
    visitor.visit::<invalidate::EndWrite>();
    visitor.visit::<purge::Purge>();
    visitor.visit::<purge::PurgeAll>();
    visitor.visit::<info::Info>();
    visitor.visit::<info::Stats>();
}
