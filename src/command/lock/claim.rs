//! One acquisition: what it asks for, and its grant.

use crate::command::change::Event;
use crate::command::error::{Error, Outcome};
use crate::command::node::Call;
use crate::command::reply::Answer;
use crate::command::server::{Key, Server};
use crate::command::waiting::Turn;
use crate::model::bonds::Grant;
use crate::model::lock::{Hold, Lock, Mode, Standing, Step};
use crate::model::place::{ClientId, Name};
use crate::model::time::Millis;
use crate::model::token::Token;

pub struct Claim {
    pub owner: Name,
    pub mode: Mode,
    pub group: u64,
    pub ttl_ms: Millis,
    pub bound: bool,
}

impl Claim {
    pub(super) fn standing(&self, key: &mut impl Key, now: Millis) -> Outcome<Standing> {
        let lock = key.get::<Lock>()?;
        Ok(lock.map_or(Standing::Free, |lock| {
            lock.standing(&self.owner, self.mode, self.group, now)
        }))
    }

    pub(super) fn take<S: Server>(
        &self,
        call: &mut Call<S>,
        key: S::Key<'_>,
        name: &S::Text,
        client: ClientId,
        token: Token,
        is_retry: bool,
    ) -> Outcome {
        let hold = Hold {
            owner: Name::from_slice(&self.owner),
            token,
            until: call.now() + self.ttl_ms,
            group: self.group,
        };
        call.change_lock(key, name, Step::Hold(self.mode, hold), Event::LockAcquire)?;
        let was_bound = is_retry && call.detach_first_attempt(name, token);
        if self.bound || was_bound {
            let grant = self.grant(call, name, token);
            call.node.bonds.bind(client, grant);
        }
        Ok(())
    }

    fn grant<S: Server>(&self, call: &Call<S>, name: &S::Text, token: Token) -> Grant {
        Grant {
            place: call.place(name),
            token,
            owner: Some(self.owner.clone()),
        }
    }

    pub fn take_turn<S: Server>(
        &self,
        call: &mut Call<S>,
        name: &S::Text,
        client: ClientId,
    ) -> Turn {
        self.try_turn(call, name, client)
            .unwrap_or_else(|error| Turn::Served(Answer::Error(error), None))
    }

    fn try_turn<S: Server>(
        &self,
        call: &mut Call<S>,
        name: &S::Text,
        client: ClientId,
    ) -> Outcome<Turn> {
        let mut key = call.server.write(name);
        let lock = key
            .get::<Lock>()
            .ok()
            .flatten()
            .ok_or(Error::LockVanished)?;
        let (token, is_retry) = match lock.standing(&self.owner, self.mode, self.group, call.now())
        {
            Standing::Taken { until } => return Ok(Turn::Waits { until }),
            Standing::Mismatch => return Err(Error::OtherAcquisition),
            Standing::Held(token) => (token, true),
            Standing::Free => (call.new_token(), false),
        };
        self.take(call, key, name, client, token, is_retry)?;
        Ok(Turn::Served(
            Answer::Lock(Some(token)),
            Some(self.grant(call, name, token)),
        ))
    }
}

impl<S: Server> Call<'_, S> {
    /// Makes sure that the fate of the first attempt's connection no longer ends the hold.
    /// Returns whether that attempt was `BOUND`.
    fn detach_first_attempt(&mut self, name: &S::Text, token: Token) -> bool {
        let place = self.place(name);
        let node = &mut *self.node;
        node.in_flight.retain(|_, grant| grant.token != token);
        node.chores.abandoned.retain(|grant| grant.token != token);
        node.bonds.unbind(&place, token).is_some()
    }
}
