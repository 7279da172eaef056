//! A cache entry: everything known about one key but the bytes of its value.
//!
//! Parts end by their own deadlines, with no event. Reads ignore the parts that have ended, and
//! a write starts by dropping them, so the stored state changes only when it is replicated.

mod content;
mod delta;
mod encoding;
mod read;
mod tags;
mod window;

use smallvec::SmallVec;

pub use content::{Content, End, Lifetime};
pub use delta::EntryDelta;
pub use encoding::Settled;
pub use read::{Decision, EntryState, ReadOptions};
pub use tags::{MAX_TAGS, Tag, Tags, TagsRef, every_tag, hash_tag, hex, may_be_every_tag};
pub use window::Window;

use super::time::{Millis, NEVER};
use super::token::Token;

/// How long after its deadline a lease may still fill.
const LATE_FILL_MS: Millis = 60_000;
/// How long a version floor outlasts the invalidation of its value.
const FLOOR_MS: Millis = 60_000;
/// Keeps the key until the waiters behind a write mark have had their turn.
pub const MARK_GRACE_MS: Millis = 1_000;

/// The last moments of a settle window count as this long, so that sharing it leaves time to load.
const MIN_SETTLE_MS: Millis = 100;

const MAX_LEASES: usize = 256;
pub const MAX_MARKS: usize = 4_096;
pub const MAX_VERSION: u64 = i64::MAX as u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    pub token: Token,
    pub until: Millis,
    granted_at: Millis,
    /// What it stores is gone at this moment.
    not_after: Millis,
    /// It was saved or moved after a purge, which this node may not know. It can't store tags.
    may_be_purged: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Mark {
    token: Token,
    until: Millis,
}

/// The lowest row version that may be stored. It lasts while the entry has content or a lease
/// that may still fill, and otherwise until `until`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Floor {
    version: u64,
    until: Millis,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entry {
    content: Option<Content>,
    /// Those of the content.
    tags: Option<Tags>,
    /// In order of grant. Only the last can be live; the others may still fill.
    leases: SmallVec<[Lease; 1]>,
    marks: Vec<Mark>,
    floor: Option<Floor>,
    backoff_until: Millis,
    settle_until: Millis,
}

/// What a loader or a writer wants cached.
#[derive(Debug, Clone)]
pub struct StoreOptions {
    /// False caches "no such row".
    pub found: bool,
    pub lifetime: Lifetime,
    pub version: Option<u64>,
    /// The floor that the node keeps for this key, from a time when it had no entry.
    pub node_floor: Option<u64>,
    /// The end of the last recovery's margin. What was loaded before then is stale from then on.
    pub margin_ends_at: Millis,
    pub tags: Option<Tags>,
    /// One of the tags has been purged since the lease was granted.
    pub is_purged: bool,
    /// The ends of the tags' settle windows, past ones too: the load may have begun in one.
    pub settle_ends: SmallVec<[Millis; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FillResult {
    Stored {
        load_ms: Millis,
    },
    /// Past its deadline, purged, or below the version floor. The lease is over.
    Refused,
    /// The token is void. Nothing changed.
    NoLease,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Invalidation {
    pub stale_ms: Millis,
    pub settle_ms: Millis,
    pub version: Option<u64>,
}

impl Entry {
    /// A plain Redis string, seen as an entry.
    pub fn plain(expires_at: Millis) -> Self {
        Self {
            content: Some(Content::plain(expires_at)),
            ..Self::default()
        }
    }

    /// Every write below expects this to have been called with its `now`.
    pub fn drop_ended(&mut self, now: Millis) {
        self.content.take_if(|content| content.gone_at() <= now);
        self.drop_unused_tags();
        self.leases.retain(|lease| lease.until + LATE_FILL_MS > now);
        self.marks.retain(|mark| mark.until > now);
        let bare = self.content.is_none() && self.leases.is_empty();
        self.floor.take_if(|floor| bare && floor.until <= now);
        for deadline in [&mut self.backoff_until, &mut self.settle_until] {
            if *deadline <= now {
                *deadline = 0;
            }
        }
    }

    /// When the last part ends, and the key with it. Zero if there is nothing to keep.
    pub fn ends_at(&self) -> Millis {
        let leases = self.leases.iter().map(|lease| lease.until + LATE_FILL_MS);
        let marks = self.marks.iter().map(|mark| mark.until + MARK_GRACE_MS);
        leases
            .chain(marks)
            .chain(self.content.map(|content| content.gone_at()))
            .chain(self.floor.map(|floor| floor.until))
            .fold(self.backoff_until.max(self.settle_until), Millis::max)
    }

    pub fn grant(&mut self, token: Token, options: &ReadOptions, now: Millis) {
        if self.leases.len() >= MAX_LEASES {
            // The oldest loads are the nearest to done, and the newest the likeliest to be alive.
            self.leases.remove(MAX_LEASES / 2);
        }
        let settle_until = self.settle_until(now).unwrap_or(NEVER);
        self.leases.push(Lease {
            token,
            until: now + options.lease_ms,
            granted_at: now,
            not_after: options.not_after.min(settle_until),
            may_be_purged: false,
        });
    }

    pub fn end_content_by(&mut self, moment: Millis) {
        self.content = self.content.map(|content| content.ended_by(moment));
    }

    /// Moves an `IDLE` deadline on.
    pub fn touch(&mut self, now: Millis) {
        if let Some(content) = &mut self.content {
            content.touch(now);
        }
    }

    pub fn fill(&mut self, token: Token, store: &StoreOptions, now: Millis) -> FillResult {
        let Some(index) = self.leases.iter().position(|lease| lease.token == token) else {
            return FillResult::NoLease;
        };
        let lease = self.leases.remove(index);
        let settle_ends = store.settle_ends.iter().copied();
        let not_after =
            (settle_ends.filter(|&end| lease.granted_at < end)).fold(lease.not_after, Millis::min);
        let is_purged = store.is_purged || (store.tags.is_some() && lease.may_be_purged);
        if not_after <= now || is_purged || !self.accepts(store) {
            return FillResult::Refused;
        }
        let load_ms = now.saturating_sub(lease.granted_at);
        let content = Content::new(store, now).loaded(store, load_ms, not_after, now);
        self.keep(content, store, lease.granted_at, now);
        FillResult::Stored { load_ms }
    }

    pub fn set(&mut self, store: &StoreOptions, now: Millis) -> bool {
        let accepted = self.marks.is_empty() && self.accepts(store);
        if accepted {
            self.keep(Content::new(store, now), store, now, now);
        }
        accepted
    }

    pub fn abort(&mut self, token: Token, backoff_ms: Millis, now: Millis) -> bool {
        let live = self.is_live(token, now);
        if live {
            self.leases.pop();
            self.backoff_until = now + backoff_ms;
        }
        live
    }

    pub fn renew(&mut self, token: Token, lease_ms: Millis, now: Millis) -> bool {
        let live = self.is_live(token, now);
        if let Some(lease) = self.leases.last_mut().filter(|_| live) {
            lease.until = now + lease_ms;
        }
        live
    }

    pub fn invalidate(&mut self, how: &Invalidation, now: Millis) {
        if self.content.is_some() || how.version.is_some() {
            let version = self.floor.map(|floor| floor.version).max(how.version);
            let until = now + FLOOR_MS;
            self.floor = version.map(|version| Floor { version, until });
        }
        self.content = self
            .content
            .and_then(|old| old.outdated(now + how.stale_ms, now));
        self.drop_unused_tags();
        self.leases.clear();
        if how.settle_ms > 0 {
            self.settle_until = self.settle_until.max(now + how.settle_ms);
        }
    }

    /// False if the key has too many marks already.
    pub fn begin_write(&mut self, token: Token, mark_ms: Millis, now: Millis) -> bool {
        let fits = self.marks.len() < MAX_MARKS;
        if fits {
            self.invalidate(&Invalidation::default(), now);
            let until = now + mark_ms;
            self.marks.push(Mark { token, until });
        }
        fits
    }

    /// Whether the mark still stood. If not, something may have been cached meanwhile.
    pub fn end_write(&mut self, token: Token, settle_ms: Millis, now: Millis) -> bool {
        let how = Invalidation {
            settle_ms,
            ..Invalidation::default()
        };
        self.invalidate(&how, now);
        let before = self.marks.len();
        self.marks.retain(|mark| mark.token != token);
        self.marks.len() < before
    }

    /// Whether an eviction could leave anything of it, whatever the time.
    pub fn survives_eviction(&self) -> bool {
        !self.leases.is_empty() || self.has_marks() || self.floor.is_some() || self.settle_until > 0
    }

    pub fn has_marks(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Drops what an eviction may take: the value, and the leases that have run out.
    pub fn evict(&mut self, now: Millis) {
        self.drop_ended(now);
        if let (Some(content), Some(floor)) = (self.content.take(), &mut self.floor) {
            floor.until = floor.until.max(content.gone_at().min(now + FLOOR_MS));
        }
        self.drop_unused_tags();
        self.leases = self.live_lease(now).copied().into_iter().collect();
    }

    /// The entry as a `Window`, if it holds nothing else and so needs no key.
    pub fn as_window(&self, now: Millis) -> Option<Window> {
        (self.content.is_none() && self.leases.is_empty() && !self.has_marks()).then(|| Window {
            settle_until: self.settle_until,
            settle_ms: self
                .settle_until
                .saturating_sub(now)
                .clamp(MIN_SETTLE_MS, u32::MAX.into()) as u32,
            floor_until: self.floor.map_or(0, |floor| floor.until),
            version: self.floor.map_or(0, |floor| floor.version),
        })
    }

    fn is_live(&self, token: Token, now: Millis) -> bool {
        self.live_lease(now).is_some_and(|live| live.token == token)
    }

    fn accepts(&self, store: &StoreOptions) -> bool {
        store.version >= self.lowest_version().max(store.node_floor)
    }

    /// Stores content whose load began at that moment.
    fn keep(&mut self, mut content: Content, store: &StoreOptions, began_at: Millis, now: Millis) {
        if began_at < store.margin_ends_at {
            content = content.suspect_from(store.margin_ends_at);
        }
        self.content = Some(content);
        self.tags.clone_from(&store.tags);
        self.leases.clear();
        self.backoff_until = 0;
        // A purge leaves the floor for as long as its value would have lived.
        let until = self
            .floor
            .map_or(0, |floor| floor.until.min(now + FLOOR_MS));
        self.floor = store.version.map(|version| Floor { version, until });
    }
}
