//! The last purge of each tag, in bounded memory.
//!
//! A purge is a token: an entry with that tag is purged if its own token is not higher. To forget
//! old purges, a shard of the table raises its *floor*, which purges every tag of the shard at that
//! token. So forgetting can only cause misses. The primary decides when, and replicates it.
//!
//! The table is not saved. Entries are sealed on their way out instead; see `Entry::seal`.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::db_key::Db;
use crate::model::entry::{Entry, Tag, TagsRef, every_tag, may_be_every_tag};
use crate::model::time::{Millis, NEVER};
use crate::model::token::Token;

/// Enough that no rehash or scan of one shard holds clients up.
pub const SHARDS: usize = 1 << u8::BITS;
/// A hash table's bucket: 32 bits of the tag, a token and a control byte.
pub const BYTES_PER_BUCKET: u64 = 13;
/// A full shard forgets this share of its purges.
const FORGET_ONE_IN: usize = 8;
/// One purge in this many of a shard's capacity may leave stale values. Further ones drop them.
const STALE_ONE_IN: usize = 64;
const MAX_STEPS: usize = 3;
/// Purges are kept at least this long, for loads in flight and entries that a resharding may bring.
const KEEP_MS: Millis = 600_000;

/// Values with this tag and a token up to `token` are stale at best, and gone at `stale_until`.
#[derive(Clone, Copy)]
pub struct Purge {
    pub tag: Tag,
    pub token: Token,
    pub stale_until: Millis,
    /// When its primary applied it, so that a replica takes the same stale windows for ended.
    pub at: Millis,
}

impl Purge {
    /// A tag's settle window is kept under the odd number after it, with its end for a token. If
    /// that is forgotten too soon, the floor refuses every load that begins before the end.
    pub fn settling(tag: Tag, until: Millis) -> Self {
        Self {
            tag: tag | 1,
            token: until * 1_000,
            stale_until: 0,
            at: 0,
        }
    }

    pub fn is_settling(&self) -> bool {
        self.tag & 1 == 1
    }
}

/// A shard's number, and the token up to which it purges all its tags.
#[derive(Clone, Copy)]
pub struct Floor(pub u8, pub Token);

/// Leaves no padding beside a `u32`.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct PackedToken(Token);

/// One tag's purges as `(token, stale_until)`, both rising: older values end sooner.
type Steps = SmallVec<[(Token, Millis); MAX_STEPS + 1]>;

#[derive(Default)]
struct Shard {
    floor: Token,
    last: FxHashMap<u32, PackedToken>,
    /// For the tags whose purged values may still be served as stale.
    steps: FxHashMap<u32, Steps>,
}

#[derive(Default)]
pub struct Purges {
    /// Empty until the first purge.
    shards: Vec<Shard>,
    /// No purge and no floor is higher.
    newest: Token,
    /// The same for purges of every tag, which are rare enough to spare a hit their lookup.
    newest_of_every_tag: Token,
    settle_ends_at: Millis,
    /// When the last entry with tags ends.
    tagged_until: Millis,
    /// At that moment no entry will need the purges up to this token.
    expiry: Option<(Token, Millis)>,
    next_to_expire: u8,
}

fn shard_of(tag: Tag) -> u8 {
    (tag >> 56) as u8
}

impl Purges {
    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.last.len()).sum()
    }

    pub fn is_in_use(&self) -> bool {
        !self.shards.is_empty()
    }

    /// Until when a value with these tags may be served as stale; `NEVER` if it isn't purged.
    #[inline]
    pub fn stale_until(&self, tags: TagsRef) -> Millis {
        if self.newest < tags.token {
            return NEVER;
        }
        let of_tag =
            |tag| self.shards[usize::from(shard_of(tag))].stale_until(tag as u32, tags.token);
        let of_every_tag = if tags.token <= self.newest_of_every_tag {
            of_tag(every_tag(tags.db))
        } else {
            NEVER
        };
        tags.hashes().map(of_tag).fold(of_every_tag, Millis::min)
    }

    /// As `stale_until`, for a value that is read in this database.
    #[inline(always)]
    pub fn stale_until_in(&self, tags: Option<TagsRef>, db: impl FnOnce() -> Db) -> Millis {
        match tags {
            None => NEVER,
            Some(tags) if tags.db != db() => 0,
            Some(tags) => self.stale_until(tags),
        }
    }

    /// Brings an entry that is read in this database up to date.
    #[inline]
    pub fn apply(&self, entry: &mut Entry, db: impl FnOnce() -> Db) {
        let stale_until = self.stale_until_in(entry.tags(), db);
        if stale_until != NEVER {
            entry.purge(stale_until);
        }
    }

    pub fn seal(&self, entry: &mut Entry) {
        let stale_until = entry.tags().map_or(NEVER, |tags| self.stale_until(tags));
        entry.seal(stale_until, self.newest);
    }

    /// When the last settle window of each of these tags ends, or ended.
    pub fn settle_ends(&self, tags: TagsRef) -> impl Iterator<Item = Millis> {
        tags.purged_by().filter_map(|tag| {
            let shard = self.shards.get(usize::from(shard_of(tag)))?;
            Some(shard.last.get(&(tag as u32 | 1))?.0 / 1_000)
        })
    }

    /// `capacity` is that of a shard. Returns the floor that it took to make room, if any.
    pub fn insert(&mut self, purge: Purge, capacity: usize) -> Option<Floor> {
        let (index, key) = (shard_of(purge.tag), purge.tag as u32);
        let shard = self.shard_mut(index);
        let is_full = shard.last.len() >= capacity && !shard.last.contains_key(&key);
        let floor = is_full.then(|| Floor(index, shard.oldest_tokens_end(capacity)));
        floor.inspect(|&floor| self.raise(floor));
        self.shard_mut(index)
            .insert(key, purge, capacity / STALE_ONE_IN + 1);
        if purge.is_settling() {
            self.settle_ends_at = self.settle_ends_at.max(purge.token / 1_000);
        } else {
            self.note_newest(purge.token, may_be_every_tag(purge.tag));
        }
        floor
    }

    pub fn raise(&mut self, Floor(index, token): Floor) {
        self.note_newest(token, index == shard_of(every_tag(0)));
        let shard = self.shard_mut(index);
        shard.floor = shard.floor.max(token);
        // A new table, because the tombstones in the old one would make it grow.
        shard.last.retain(|_, last| { last.0 } > token);
        shard.last = shard.last.drain().collect();
        shard.steps.retain(|key, _| shard.last.contains_key(key));
        shard.steps.shrink_to_fit();
    }

    /// For a replica that has loaded its primary's data: its own purges may be ones that the
    /// primary has lost. The entries are sealed, and the primary's table follows.
    pub fn clear(&mut self) {
        *self = Self {
            tagged_until: self.tagged_until,
            ..Self::default()
        };
    }

    /// Notes an entry's `tagged_lifetime`, so that no purge expires while that would cost it a hit.
    pub fn keep_for(&mut self, tagged_lifetime: Option<(Token, Millis)>) {
        let Some((token, ends_at)) = tagged_lifetime else {
            return;
        };
        self.tagged_until = self.tagged_until.max(ends_at);
        if let Some((_, at)) = self.expiry.as_mut().filter(|(up_to, _)| token <= *up_to) {
            *at = ends_at.max(*at);
        }
    }

    /// The next floor that costs no entry a hit and frees memory. The caller raises it.
    pub fn next_expired(&mut self, now: Millis) -> Option<Floor> {
        if !self.is_in_use() {
            return None;
        }
        let planned = (
            self.newest.max(now * 1_000),
            self.tagged_until.max(now + KEEP_MS),
        );
        let (up_to, at) = *self.expiry.get_or_insert(planned);
        while at <= now && self.expiry.is_some() {
            let index = self.next_to_expire;
            self.next_to_expire = index.wrapping_add(1);
            self.expiry.take_if(|_| index == u8::MAX);
            if !self.shards[usize::from(index)].last.is_empty() {
                return Some(Floor(index, up_to));
            }
        }
        None
    }

    /// All that one shard knows.
    pub fn export(&self, index: u8) -> Option<(Floor, impl Iterator<Item = Purge>)> {
        let shard = self.shards.get(usize::from(index))?;
        let purges = shard
            .last
            .iter()
            .flat_map(move |(&key, &PackedToken(token))| {
                let tag = Tag::from(index) << 56 | Tag::from(key);
                let steps = shard
                    .steps
                    .get(&key)
                    .cloned()
                    .unwrap_or_else(|| smallvec![(token, 0)]);
                steps.into_iter().map(move |(token, stale_until)| Purge {
                    tag,
                    token,
                    stale_until,
                    at: 0,
                })
            });
        Some((Floor(index, shard.floor), purges))
    }

    /// The settle windows that are open. No entry carries them.
    pub fn settling(&self, now: Millis) -> impl Iterator<Item = Purge> {
        let shards = (0..=u8::MAX).take_while(move |_| now < self.settle_ends_at);
        (shards.filter_map(|index| self.export(index)))
            .flat_map(|(_, purges)| purges)
            .filter(move |purge| purge.is_settling() && now * 1_000 < purge.token)
    }

    fn note_newest(&mut self, token: Token, is_of_every_tag: bool) {
        self.newest = self.newest.max(token);
        if is_of_every_tag {
            self.newest_of_every_tag = self.newest_of_every_tag.max(token);
        }
    }

    fn shard_mut(&mut self, index: u8) -> &mut Shard {
        self.shards.resize_with(SHARDS, Shard::default);
        &mut self.shards[usize::from(index)]
    }
}

impl Shard {
    #[inline]
    fn stale_until(&self, key: u32, token: Token) -> Millis {
        if token <= self.floor {
            return 0;
        }
        if self.last.get(&key).is_none_or(|last| { last.0 } < token) {
            return NEVER;
        }
        let mut steps = self.steps.get(&key).into_iter().flatten();
        steps.find(|step| token <= step.0).map_or(0, |step| step.1)
    }

    fn insert(&mut self, key: u32, purge: Purge, max_stale: usize) {
        let last = self.last.entry(key).or_default();
        let before = last.0;
        last.0 = before.max(purge.token);
        if purge.stale_until == 0 && self.steps.is_empty() {
            return;
        }
        let now = purge.at;
        let mut steps = self
            .steps
            .remove(&key)
            .unwrap_or_else(|| smallvec![(before, 0)]);
        add_step(&mut steps, (purge.token, purge.stale_until), now);
        let is_live = |steps: &Steps| steps.last().is_some_and(|step| now < step.1);
        if is_live(&steps) && self.steps.len() >= max_stale {
            self.steps.retain(|_, steps| is_live(steps));
        }
        if is_live(&steps) && self.steps.len() < max_stale {
            self.steps.insert(key, steps);
        }
    }

    /// The token up to which a full shard forgets.
    fn oldest_tokens_end(&self, capacity: usize) -> Token {
        let mut tokens: Vec<Token> = self.last.values().map(|last| last.0).collect();
        let count = tokens.len() - capacity + capacity / FORGET_ONE_IN;
        *tokens.select_nth_unstable(count).1
    }
}

/// No purge prolongs a value, so a step falls to a later one that ends sooner.
fn add_step(steps: &mut Steps, step: (Token, Millis), now: Millis) {
    steps.push(step);
    steps
        .iter_mut()
        .filter(|step| step.1 <= now)
        .for_each(|step| step.1 = 0);
    steps.sort_unstable_by_key(|&(token, until)| (std::cmp::Reverse(token), until));
    let mut soonest = NEVER;
    steps.retain(|step| {
        let stands = step.1 < soonest;
        soonest = soonest.min(step.1);
        stands
    });
    steps.reverse();
    if steps.len() > MAX_STEPS {
        steps[1].0 = steps.remove(2).0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::entry::Tags;

    fn stale_until_of(purges: &Purges, tag: Tag, token: Token) -> Millis {
        purges.stale_until(Tags::new(0, token, [tag]).borrow())
    }

    #[test]
    fn a_full_table_stays_bounded_and_prolongs_no_value() {
        let (mut purges, mut rng) = (Purges::default(), fastrand::Rng::with_seed(1));
        let mut all = Vec::<Purge>::new();
        for now in 1..5_000 {
            // All in one shard, and some tags are hot.
            let tag = 2 * if rng.bool() {
                rng.u64(..3)
            } else {
                rng.u64(..1_000)
            };
            let stale_until = if rng.bool() { 0 } else { now + rng.u64(..100) };
            let purge = Purge {
                tag,
                token: now * 1_000,
                stale_until,
                at: now,
            };
            purges.insert(purge, 224);
            all.push(purge);
            assert!(purges.len() <= 224);

            let token = rng.u64(now.saturating_sub(400)..=now + 1) * 1_000 + 1;
            let later = all.iter().filter(|it| it.tag == tag && token <= it.token);
            let exact = later.map(|it| it.stale_until).fold(NEVER, Millis::min);
            assert!(stale_until_of(&purges, tag, token) <= exact);
            assert_eq!(stale_until_of(&purges, tag, now * 1_000 + 1), NEVER);
        }
    }

    #[test]
    fn the_newest_values_get_the_whole_stale_window() {
        let mut purges = Purges::default();
        for now in 1..100 {
            purges.insert(
                Purge {
                    tag: 2,
                    token: now * 1_000,
                    stale_until: now + 50,
                    at: now,
                },
                224,
            );
            assert_eq!(stale_until_of(&purges, 2, now * 1_000 - 1), now + 50);
        }
    }

    #[test]
    fn purges_expire_once_no_entry_needs_them() {
        let mut purges = Purges::default();
        purges.keep_for(Some((5, 2 * KEEP_MS)));
        purges.insert(
            Purge {
                tag: 2,
                token: 10,
                at: 0,
                stale_until: 0,
            },
            224,
        );
        for now in [1, 2 * KEEP_MS - 1] {
            assert!(purges.next_expired(now).is_none());
        }
        let floor = purges.next_expired(2 * KEEP_MS).expect("it has expired");
        purges.raise(floor);
        assert_eq!((purges.len(), stale_until_of(&purges, 2, 5)), (0, 0));
    }
}
