//! Sends a step's command: alone, deep in a pipeline, in a transaction or from a script.

use std::io::{self, ErrorKind};
use std::time::Instant;

use testkit::{Call, Command, Reply, cmd};

use super::Worker;
use crate::history::Fact;

type Words = Vec<Vec<u8>>;

/// What any server may answer: a wait was cut short, or a rebuild was overtaken.
const REFUSALS: [&str; 3] = ["TRYAGAIN", "UNBLOCKED", "NOREBUILD"];
/// What a full one may answer too.
const WHEN_FULL: [&str; 2] = ["OOM", "NOFILTER"];
/// A pipeline isn't sent again when its node turns it away.
const WRONG_NODE: [&str; 4] = ["MOVED", "ASK", "CLUSTERDOWN", "LOADING"];
const SCRIPT: &str = "return redis.pcall(unpack(ARGV))";
const SCRATCH_KEYS: u8 = 20;

impl Worker<'_> {
    /// The reply, unless it is lost or an error. `@` stands for the group's hash tag.
    pub(super) fn call(&mut self, line: String) -> Option<Reply> {
        let command = line.replace('@', &self.tag()).words();
        let (start, is_purge) = (Instant::now(), line.starts_with("CACHE.PURGE"));
        let reply = match self.rng.u8(..10) {
            0..2 => self.call_in_pipeline(command),
            // In a cluster it has to block.
            _ if is_purge => self.client.try_call(command),
            2 => self.call_in_transaction(command),
            3 if !line.contains("BOUND") => self.call_in_script(command),
            _ => self.client.try_call(command),
        };
        self.span = start..Instant::now();
        let trouble = match reply {
            Ok(Reply::Error(error)) if self.is_expected(&error) => return None,
            // It has no key, so a demoted node can't redirect it.
            Ok(Reply::Error(error)) if is_purge && error.starts_with("READONLY") => return None,
            Ok(Reply::Error(error)) => error,
            Ok(reply) => return Some(reply),
            Err(lost) if self.world.outages && lost.kind() != ErrorKind::WouldBlock => return None,
            Err(lost) => panic!("no reply to {line:.60}: {lost}"),
        };
        self.record(Fact::Unexpected(format!("{line:.60}: {trouble}")));
        None
    }

    fn is_expected(&self, error: &str) -> bool {
        let error = error.trim_start_matches("EXECABORT Transaction discarded because of: ");
        let is_among = |codes: &[&str]| codes.iter().any(|code| error.starts_with(code));
        is_among(&REFUSALS) || is_among(&WRONG_NODE) || (self.world.full && is_among(&WHEN_FULL))
    }

    fn call_in_pipeline(&mut self, command: Words) -> io::Result<Reply> {
        let mut commands: Vec<_> = (0..self.rng.u8(1..12)).map(|_| self.scratch()).collect();
        let place = self.rng.usize(..=commands.len());
        commands.insert(place, command);
        let mut replies = self.client.try_pipeline(self.tag(), commands)?;
        let reply = replies.remove(place);
        self.scratch_token = (replies.iter().find_map(Reply::token)).unwrap_or(self.scratch_token);
        Ok(reply)
    }

    fn call_in_transaction(&mut self, command: Words) -> io::Result<Reply> {
        let mut other = self.scratch();
        if self.world.is_upgrading {
            // The release would refuse a newer option, and the transaction with it.
            other = cmd!["PING"];
        }
        let commands = [cmd!["MULTI"], other, command, cmd!["EXEC"]];
        let replies = self.client.try_pipeline(self.tag(), commands)?;
        let refusal = replies.iter().find(|reply| reply.is_error());
        Ok(refusal.unwrap_or_else(|| &replies[3].array()[1]).clone())
    }

    fn call_in_script(&mut self, command: Words) -> io::Result<Reply> {
        let eval = [cmd!["EVAL", SCRIPT, 1, self.tag()], command].concat();
        Ok(self.client.try_pipeline(self.tag(), [eval])?.remove(0))
    }

    /// A write that takes memory, or any call of the catalogue. No rule covers their keys,
    /// but they too must get one reply each and leave the replicas equal.
    fn scratch(&mut self) -> Words {
        let (tag, number) = (self.tag(), self.rng.u8(..SCRATCH_KEYS));
        if self.rng.u8(..3) == 0 {
            let value = vec![b'x'; self.rng.usize(..2000)];
            return cmd!["CACHE.SET", format!("{tag}value:{number}"), value];
        }
        let call = Call::all().nth(self.rng.usize(..Call::all().count()));
        let key_for = |role: &str| format!("{tag}scratch:{role}:{}", number % 2);
        call.unwrap().words(self.scratch_token, key_for)
    }

    fn tag(&self) -> String {
        format!("{{g{}}}", self.group)
    }
}
