//! Reads a logical replication slot, and creates it if need be.
//!
//! A slot can't be rewound, but Redis can lose its latest writes. So a position is confirmed only
//! once its checkpoint is as old as `rewind`. If Redis loses more than that, there is a `Gap`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use siphasher::sip::SipHasher13;
use tokio_postgres::types::Type;

use super::Postgres;
use super::pgoutput::Translator;
use super::wire::{Message, Stream};
use crate::exit::Exit;
use crate::follow::Log;
use crate::follow::changes::Changes;
use crate::follow::position::{LogIdentity, Position, ResumePoint};
use crate::follow::schema::Schema;
use crate::follow::source::{Reader, with_timeout};
use crate::postgres::server_error;

const STATE: &str = "\
    SELECT database IS NOT DISTINCT FROM current_database() AND plugin = 'pgoutput', \
      coalesce(wal_status = 'lost', false), active, (confirmed_flush_lsn - '0/0')::int8 \
    FROM pg_replication_slots WHERE slot_name = $1::name";
/// Sent when a change is older than the publication.
const UNDEFINED_OBJECT: &str = "42704";
/// PostgreSQL's names have 63 bytes, and the prefix and a hash take 20.
const LONGEST_NAME: usize = 43;

pub struct SlotReader {
    stream: Stream,
    translator: Translator,
    identity: LogIdentity,
    rewind: Duration,
    /// The checkpoints that have not been confirmed yet, oldest first.
    unconfirmed: VecDeque<(Instant, u64)>,
}

pub struct Slot {
    is_lost: bool,
    is_active: bool,
    confirmed: u64,
}

/// The name of a follower's slot and publication. It needs no quotes.
pub fn name_for(follower: &str) -> String {
    let allowed = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '_'
        }
    };
    let plain: String = follower.chars().take(LONGEST_NAME).map(allowed).collect();
    match plain == follower {
        true => format!("cacheguard_{plain}"),
        false => {
            let hash = SipHasher13::new().hash(follower.as_bytes()) as u32;
            format!("cacheguard_{plain}_{hash:08x}")
        }
    }
}

impl Postgres {
    /// `None` if there is none.
    pub(super) async fn slot_state(&self) -> anyhow::Result<Option<Slot>> {
        let Some(row) = self.rows(STATE, &[(&self.slot, Type::TEXT)]).await?.pop() else {
            return Ok(None);
        };
        if !row.get::<_, bool>(0) {
            let fault = format!(
                "the slot {} is for something else: set another `name`",
                self.slot
            );
            return Err(Exit::Usage.because(fault));
        }
        Ok(Some(Slot {
            is_lost: row.get(1),
            is_active: row.get(2),
            confirmed: row.get::<_, Option<i64>>(3).unwrap_or(0) as u64,
        }))
    }

    pub(super) async fn drop_slot(&self) -> anyhow::Result<()> {
        let drop_it = "SELECT pg_drop_replication_slot($1::name)";
        self.rows(drop_it, &[(&self.slot, Type::TEXT)])
            .await
            .map(drop)
    }

    pub(super) async fn open_slot(
        &self,
        from: Option<ResumePoint>,
        rewind: Duration,
        log: Log,
    ) -> anyhow::Result<SlotReader> {
        let slot = with_timeout(self.slot_state()).await?;
        if slot.as_ref().is_some_and(|slot| slot.is_active) {
            let fault = format!("the slot {} is in use by another follower", self.slot);
            return Err(Exit::Unavailable.because(fault));
        }
        let identity = with_timeout(self.log_identity()).await?;
        let start = match from {
            Some(from) => {
                with_timeout(self.require_log_from(&from, identity, slot)).await?;
                from.position.offset
            }
            None => {
                self.provide_slot(slot, log).await?;
                with_timeout(self.flushed()).await?
            }
        };
        let (slot, position) = (&self.slot, Position::lsn(start));
        let command = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {position} \
             (proto_version '1', publication_names '{slot}')"
        );
        let stream = with_timeout(Stream::start(&self.config, &command)).await?;
        // The server starts later without a word if the slot has moved on. Only now is it ours.
        let slot = with_timeout(self.slot_state()).await?;
        if slot.is_none_or(|slot| slot.confirmed > start) {
            return Err(position.gap("the slot has moved on; Redis lost more than `rewind`"));
        }
        Ok(SlotReader {
            stream,
            translator: Translator::new(start),
            identity,
            rewind,
            unconfirmed: VecDeque::new(),
        })
    }

    async fn require_log_from(
        &self,
        from: &ResumePoint,
        identity: LogIdentity,
        slot: Option<Slot>,
    ) -> anyhow::Result<()> {
        // Even a slot that survives a failover doesn't show which commits the failover lost.
        if from.identity != identity || from.position.offset > self.flushed().await? {
            return Err(from
                .position
                .gap("the database has failed over or been restored"));
        }
        match slot.is_none_or(|slot| slot.is_lost) {
            true => Err(from.position.gap("the slot is lost")),
            false => Ok(()),
        }
    }

    /// Has no timeout, since creating a slot waits for the transactions that are open.
    async fn provide_slot(&self, slot: Option<Slot>, log: Log) -> anyhow::Result<()> {
        match slot {
            Some(slot) if !slot.is_lost => return Ok(()),
            Some(_) => self.drop_slot().await?,
            None => {}
        }
        log.write(format!(
            "creating the slot {}, once open transactions end",
            self.slot
        ));
        let create = "SELECT FROM pg_create_logical_replication_slot($1::name, 'pgoutput')";
        self.rows(create, &[(&self.slot, Type::TEXT)])
            .await
            .map(drop)
    }
}

impl Reader for SlotReader {
    async fn read(&mut self, schema: &Schema, changes: &mut Changes) -> anyhow::Result<()> {
        match self.stream.next().await? {
            Message::Data(message) => self.translator.read(&message, schema, changes),
            Message::Keepalive(lsn) => self.translator.skip_to(lsn),
            Message::Error(code, message) if code == UNDEFINED_OBJECT => {
                return Err(self.end().gap(message));
            }
            Message::Error(code, message) => return Err(server_error(&code, &message)),
        }
        Ok(())
    }

    fn end(&self) -> &Position {
        &self.translator.end
    }

    fn transaction(&self) -> Option<u32> {
        self.translator.transaction
    }

    fn resume_point(&self) -> Option<ResumePoint> {
        Some(ResumePoint {
            position: Position::lsn(self.translator.resume_lsn),
            identity: self.identity,
        })
    }

    fn checkpointed(&mut self, position: &Position) {
        self.unconfirmed
            .push_back((Instant::now(), position.offset));
        while let Some(&(at, lsn)) = self.unconfirmed.front()
            && at.elapsed() >= self.rewind
        {
            self.stream.confirm(lsn);
            self.unconfirmed.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_follower_gets_a_valid_slot_name_of_its_own() {
        assert_eq!(name_for("shop_2"), "cacheguard_shop_2");
        let names = ["shop-2", "Shop_2", "'; é", &"x".repeat(128)].map(name_for);
        assert_ne!(names[0], names[1]);
        for name in names {
            let is_valid = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
            assert!(name.len() <= 63 && name.bytes().all(is_valid), "{name}");
        }
    }
}
