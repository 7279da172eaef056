//! The purges that wait for the other primaries of a cluster, and their messages.
//!
//! ```text
//! byte 0, u64 client, u64 token, u64 tag, varint stale_ms, varint settle_ms    apply it
//! byte 1, u64 client, u64 token, u64 token                  applied, at the second token
//! ```
//!
//! Each node applies a purge at a token that is above all that it has seen. But clocks differ, and
//! an entry may move from a node that has yet to hear of the purge to one that has applied it too
//! low. So if any node needed a higher token, a second round takes the highest to all of them.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::db_key::ClientId;
use super::handover::NodeId;
use crate::model::codec::{Corrupt, Reader, Writer};
use crate::model::entry::Tag;
use crate::model::time::{MAX_DURATION_MS, Millis};
use crate::model::token::{self, Token};

/// Messages wait here while writes are paused. Those that don't fit are sent again.
const MAX_INBOX: usize = 20_000;

/// The arguments of a `CACHE.PURGE`.
#[derive(Clone, Copy)]
pub struct PurgeRequest {
    pub tag: Tag,
    pub stale_ms: Millis,
    pub settle_ms: Millis,
}

/// Names one round of one client's purge, on the node that the client asked.
#[derive(Clone, Copy)]
pub struct Round {
    pub client: ClientId,
    /// The lowest at which to apply it.
    pub token: Token,
}

pub enum PurgeMessage {
    Apply(Round, PurgeRequest),
    Applied(Round, Token),
}

impl PurgeMessage {
    pub fn encode(&self) -> Writer {
        let mut out = Writer::default();
        let (Self::Apply(round, _) | Self::Applied(round, _)) = self;
        out.flag(matches!(self, Self::Applied(..)));
        out.u64(round.client);
        out.u64(round.token);
        match self {
            Self::Apply(_, request) => {
                out.u64(request.tag);
                out.varint(request.stale_ms);
                out.varint(request.settle_ms);
            }
            Self::Applied(_, token) => out.u64(*token),
        }
        out
    }

    pub fn decode(mut input: Reader) -> Result<Self, Corrupt> {
        let is_applied = input.flag()?;
        let round = Round {
            client: input.u64(0..=u64::MAX)?,
            token: input.u64(token::STORED)?,
        };
        if is_applied {
            return Ok(Self::Applied(round, input.u64(token::STORED)?));
        }
        let request = PurgeRequest {
            tag: input.u64(0..=u64::MAX)?,
            stale_ms: input.varint(0..=MAX_DURATION_MS)?,
            settle_ms: input.varint(0..=MAX_DURATION_MS)?,
        };
        Ok(Self::Apply(round, request))
    }
}

/// Another primary that a purge must reach.
pub struct Primary {
    pub id: NodeId,
    pub address: String,
    /// It is failing and has no slots, but we are moving one to it.
    pub is_lost_target: bool,
}

pub struct PendingPurge {
    pub request: PurgeRequest,
    /// That of its present round.
    pub token: Token,
    /// The highest that any node has needed.
    pub highest: Token,
    pub is_second_round: bool,
    pub confirmed: Vec<NodeId>,
    /// By the monotonic clock.
    pub began: Duration,
}

impl PendingPurge {
    pub fn unconfirmed<'a>(&self, primaries: &'a [Primary]) -> impl Iterator<Item = &'a Primary> {
        primaries
            .iter()
            .filter(|primary| !self.confirmed.contains(&primary.id))
    }
}

#[derive(Default)]
pub struct ClusterPurges {
    pub pending: BTreeMap<ClientId, PendingPurge>,
    /// Those of purges that ended unfinished, for subscribers.
    pub unpublished: Vec<Tag>,
    inbox: VecDeque<(NodeId, PurgeMessage)>,
    /// Kept until the next cron, since asking the server is slow.
    pub primaries: Option<Rc<[Primary]>>,
}

impl ClusterPurges {
    pub fn push_message(&mut self, sender: NodeId, message: PurgeMessage) {
        if self.inbox.len() < MAX_INBOX {
            self.inbox.push_back((sender, message));
        }
    }

    pub fn pop_message(&mut self) -> Option<(NodeId, PurgeMessage)> {
        self.inbox.pop_front()
    }
}
