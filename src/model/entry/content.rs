//! How long a cached value, or a cached "no such row", stays fresh and stays at all.

use super::StoreOptions;
use crate::model::codec::{Corrupt, Reader, Writer, require};
use crate::model::stored::Format;
use crate::model::time::{self, Millis, NEVER};

/// A reload starts this many load-times before the value stops being fresh.
const REFRESH_LOADS: u64 = 4;
/// Even an instant load needs a reader to come by in time.
const MIN_REFRESH_MS: Millis = 100;
/// But never earlier than the last fifth of its life.
const REFRESH_SHARE: u64 = 5;
/// An `IDLE` deadline is padded by 10%, so that most hits need no write.
const IDLE_SLACK_SHARE: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    After(Millis),
    At(Millis),
    Never,
}

#[derive(Debug, Clone, Copy)]
pub struct Lifetime {
    /// With any jitter already taken off.
    pub end: End,
    pub stale_ms: Millis,
    pub idle_ms: Option<Millis>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Idle {
    span_ms: Millis,
    until: Millis,
}

impl Idle {
    fn from(span_ms: Millis, now: Millis) -> Self {
        let until = now + span_ms + span_ms / IDLE_SLACK_SHARE;
        Self { span_ms, until }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Content {
    pub(super) found: bool,
    fresh_until: Millis,
    /// Counted from `fresh_until`.
    stale_ms: Millis,
    /// How long before `fresh_until` a reader is asked to reload.
    refresh_ms: Millis,
    idle: Option<Idle>,
    /// It turns stale early because of a recovery, so only a few such are reloaded at a time.
    is_suspect: bool,
}

impl Content {
    pub(super) fn plain(fresh_until: Millis) -> Self {
        Self {
            found: true,
            fresh_until,
            stale_ms: 0,
            refresh_ms: 0,
            idle: None,
            is_suspect: false,
        }
    }

    pub(super) fn new(store: &StoreOptions, now: Millis) -> Self {
        let lifetime = store.lifetime;
        let fresh_until = match lifetime.end {
            End::After(life_ms) => now + life_ms,
            End::At(moment) => moment,
            End::Never => NEVER,
        };
        Self {
            found: store.found,
            stale_ms: lifetime.stale_ms,
            idle: lifetime.idle_ms.map(|span_ms| Idle::from(span_ms, now)),
            ..Self::plain(fresh_until)
        }
    }

    /// Adds what the lease knows: how long loading takes, and when it must be gone.
    pub(super) fn loaded(
        mut self,
        store: &StoreOptions,
        load_ms: Millis,
        not_after: Millis,
        now: Millis,
    ) -> Self {
        // Reloading ahead of a fixed deadline would only store the same deadline again.
        if matches!(store.lifetime.end, End::After(_)) && self.fresh_until < not_after {
            let wanted = (load_ms * REFRESH_LOADS).max(MIN_REFRESH_MS);
            self.refresh_ms = wanted.min((self.fresh_until - now) / REFRESH_SHARE);
        }
        self.ended_by(not_after)
    }

    pub(super) fn ended_by(mut self, moment: Millis) -> Self {
        self.fresh_until = self.fresh_until.min(moment);
        self.stale_ms = self.stale_ms.min(moment - self.fresh_until);
        self
    }

    /// What is left after an invalidation that allows stale reads until then.
    pub(super) fn outdated(self, stale_until: Millis, now: Millis) -> Option<Self> {
        // Fresh until zero, so that a clock stepping back can't make it fresh again.
        (self.found && now < stale_until).then(|| Self {
            stale_ms: self.ends_at().min(stale_until),
            idle: self.idle,
            ..Self::plain(0)
        })
    }

    /// Stale from this moment on, since an invalidation of it may have been lost. It stays for as
    /// long as it would have. "No such row" has no stale form, and ends.
    pub(super) fn suspect_from(self, moment: Millis) -> Self {
        if self.fresh_until <= moment {
            self
        } else if self.found {
            Self {
                stale_ms: self.ends_at() - moment,
                idle: self.idle,
                is_suspect: true,
                ..Self::plain(moment)
            }
        } else {
            self.ended_by(moment)
        }
    }

    /// Whether reloading it now is part of healing after a recovery.
    pub fn needs_recovery_reload(&self, now: Millis) -> bool {
        self.is_suspect && self.fresh_until <= now
    }

    /// Whether an invalidation, a purge or a recovery has said that its row may have changed.
    pub(super) fn is_outdated(&self) -> bool {
        self.fresh_until == 0 || self.is_suspect
    }

    /// When it ends even if it is never idle.
    pub(super) fn ends_at(&self) -> Millis {
        self.fresh_until.saturating_add(self.stale_ms)
    }

    fn idle_until(&self) -> Millis {
        self.idle.map_or(NEVER, |idle| idle.until)
    }

    pub fn gone_at(&self) -> Millis {
        self.ends_at().min(self.idle_until())
    }

    pub fn fresh_until(&self) -> Millis {
        self.fresh_until.min(self.idle_until())
    }

    /// Until when it is fresh, if a read of it now is a hit that changes nothing.
    #[inline(always)]
    pub fn plain_hit(&self, min_fresh_ms: Millis, now: Millis) -> Option<Millis> {
        let is_fresh = self.found && now < self.fresh_until();
        (is_fresh && !self.wants_refresh(min_fresh_ms, now) && !self.wants_touch(now))
            .then(|| self.fresh_until())
    }

    pub(super) fn wants_refresh(&self, min_fresh_ms: Millis, now: Millis) -> bool {
        self.fresh_until.saturating_sub(now) < self.refresh_ms.max(min_fresh_ms)
    }

    pub(super) fn wants_touch(&self, now: Millis) -> bool {
        self.idle
            .is_some_and(|idle| idle.until < now + idle.span_ms)
    }

    pub(super) fn touch(&mut self, now: Millis) {
        if self.wants_touch(now) {
            self.idle = self.idle.map(|idle| Idle::from(idle.span_ms, now));
        }
    }

    pub(super) fn encode(&self, out: &mut Writer) {
        out.byte(u8::from(self.found) + u8::from(self.is_suspect));
        out.u64(self.fresh_until);
        out.varint(self.stale_ms);
        out.varint(self.refresh_ms);
        out.optional(self.idle.as_ref(), |idle, out| {
            out.varint(idle.span_ms);
            out.u64(idle.until);
        });
    }

    #[inline(always)]
    pub(super) fn decode(input: &mut Reader, format: Format) -> Result<Self, Corrupt> {
        let kind = input.byte()?;
        require(kind <= if format == Format::V1 { 1 } else { 2 })?;
        let content = Self {
            found: kind > 0,
            is_suspect: kind == 2,
            fresh_until: input.u64(0..=NEVER)?,
            stale_ms: input.varint(0..=NEVER)?,
            refresh_ms: input.varint(0..=time::MAX_DURATION_MS)?,
            idle: input.optional(|input| {
                Ok(Idle {
                    span_ms: input.varint(1..=time::MAX_DURATION_MS)?,
                    until: input.u64(time::STORED)?,
                })
            })?,
        };
        let is_deadline = |moment| moment == NEVER || time::STORED.contains(&moment);
        require(is_deadline(content.fresh_until) && is_deadline(content.ends_at()))?;
        Ok(content)
    }
}
