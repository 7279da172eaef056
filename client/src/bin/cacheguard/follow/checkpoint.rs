//! Stores the applied log position on every primary, beside the writes that it covers.
//!
//! A crash or a failover loses only a server's latest writes, so if a checkpoint survives, so does
//! everything before it. That holds only if no checkpoint is written to a server that has recovered
//! since the session began. Each recovery changes the replication id, so the ids are compared
//! before a checkpoint is written, and again by the script that writes it.

use std::collections::BTreeMap;

use cacheguard_client::redis::{cmd, from_redis_value_ref};
use cacheguard_client::slot::{self, Shards};
use cacheguard_client::{Connection, Node, Request};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::position::ResumePoint;
use super::schema::Rules;
use super::session::Shared;
use crate::pipeline;

/// Writes the checkpoint if the replication id is a known one. The `GET` also keeps the key from
/// being evicted as idle.
const STORE: &str = "\
    local id = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)') \
    if string.find(ARGV[2], id, 1, true) and redis.call('GET', KEYS[1]) ~= ARGV[1] then \
        redis.call('SET', KEYS[1], ARGV[1]) \
    end";

/// Where to resume, and which rules were applied up to there. Stored as JSON.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    #[serde(flatten)]
    pub resume_point: ResumePoint,
    pub rules: Rules,
}

/// Reads and writes one follower's checkpoint keys.
pub struct Checkpoints {
    connection: Connection,
    name: String,
    /// The slots that hold a checkpoint. They follow each primary's last slot as slots move.
    slots: Vec<u16>,
}

/// What Redis has at the start of a session.
pub struct StoredCheckpoints {
    /// The oldest that any primary has.
    pub checkpoint: Option<Checkpoint>,
    pub nodes_without: Vec<Node>,
}

impl Checkpoints {
    pub async fn open(
        connection: &Connection,
        name: &str,
        mut nodes: Vec<Node>,
    ) -> anyhow::Result<(Self, StoredCheckpoints)> {
        let mut this = Self {
            connection: connection.clone(),
            name: format!("cacheguard:follow:{name}"),
            slots: Vec::new(),
        };
        let stored = this.read_all().await?;
        this.slots = stored.keys().copied().collect();
        let holders: Vec<_> = this
            .slots
            .iter()
            .map(|&slot| this.address_of(slot))
            .collect();
        nodes.retain(|node| !holders.contains(&node.to_string()));
        let found = StoredCheckpoints {
            checkpoint: oldest(stored.into_values()),
            nodes_without: nodes,
        };
        Ok((this, found))
    }

    async fn read_all(&self) -> anyhow::Result<BTreeMap<u16, Checkpoint>> {
        let first = if self.connection.is_cluster() {
            0
        } else {
            slot::COUNT - 1
        };
        let slots = first..slot::COUNT;
        let get = |slot| Request::keyed("GET", self.key(slot));
        let requests: Vec<_> = slots.clone().map(get).collect();
        let mut replies = pipeline::outcomes(&self.connection, &requests).zip(stream::iter(slots));
        let mut stored = BTreeMap::new();
        while let Some((reply, slot)) = replies.next().await {
            let text: Option<Vec<u8>> = from_redis_value_ref(&reply?)?;
            let checkpoint = text.and_then(|text| serde_json::from_slice(&text).ok());
            stored.extend(checkpoint.map(|checkpoint| (slot, checkpoint)));
        }
        Ok(stored)
    }

    /// Call once Redis has acknowledged all that the checkpoint covers. Fails after a recovery.
    pub async fn store(
        &mut self,
        checkpoint: &Checkpoint,
        shared: &Shared<'_>,
    ) -> anyhow::Result<()> {
        let nodes = shared.primaries.unchanged().await?;
        let slots = self.last_slots(&nodes);
        let (text, ids) = (
            serde_json::to_string(checkpoint)?,
            shared.primaries.replication_ids(),
        );
        let stores = slots.iter().map(|&slot| {
            let key = self.key(slot);
            Request::new(&key, cmd("EVAL")).arg((STORE, 1, &key, &text, &ids))
        });
        let left_behind = self.slots.iter().filter(|slot| !slots.contains(slot));
        let deletes = left_behind.map(|&slot| Request::keyed("DEL", self.key(slot)));
        let requests: Vec<_> = stores.chain(deletes).collect();
        // On a full server the older checkpoint stands, which only makes a rewind longer.
        for outcome in self.connection.pipeline(&requests).await {
            outcome
                .map(drop)
                .or_else(|error| shared.cache.ignore_if_harmless(error, self.name.as_bytes()))?;
        }
        self.slots = slots;
        Ok(())
    }

    pub async fn delete(self) -> anyhow::Result<()> {
        let delete = |&slot| Request::keyed("DEL", self.key(slot));
        let requests: Vec<_> = self.slots.iter().map(delete).collect();
        Ok(pipeline::run(&self.connection, &requests).await?)
    }

    /// Each primary's last slot, which is the least likely to move: resharding takes the first
    /// ones.
    fn last_slots(&self, nodes: &[Node]) -> Vec<u16> {
        let mut last = BTreeMap::new();
        for slot in (0..slot::COUNT).rev() {
            last.entry(self.address_of(slot)).or_insert(slot);
            if last.len() == nodes.len() {
                break;
            }
        }
        last.into_values().collect()
    }

    fn address_of(&self, slot: u16) -> String {
        self.connection.primary_of(slot).to_string()
    }

    fn key(&self, slot: u16) -> Vec<u8> {
        match Shards::new(&self.name) {
            Ok(shards) if self.connection.is_cluster() => shards.in_slot(slot),
            _ => self.name.clone().into(),
        }
    }
}

/// `None` as well if they come from different logs, whose positions don't compare.
fn oldest(mut checkpoints: impl Iterator<Item = Checkpoint>) -> Option<Checkpoint> {
    let first = checkpoints.next()?;
    checkpoints.try_fold(first, |one, other| {
        let same_log = one.resume_point.is_in_log_of(&other.resume_point);
        same_log.then(|| Checkpoint {
            rules: &one.rules & &other.rules,
            resume_point: std::cmp::min_by_key(
                one.resume_point,
                other.resume_point,
                |resume_point| resume_point.position.clone(),
            ),
        })
    })
}
