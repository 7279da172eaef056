//! What a command or an event handler works with.

use super::error::{CommandResult, Error};
use super::server::{RedisStr, Server};
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::node::ModuleState;
use crate::node::apply_record::Record;
use crate::node::db_key::DbKey;

/// The server and the node's state, for one call from the server.
pub struct CommandCtx<'a, S> {
    pub server: &'a S,
    pub node: &'a mut ModuleState,
}

impl<S: Server> CommandCtx<'_, S> {
    pub fn now(&self) -> Millis {
        self.server.now_us() / 1_000
    }

    /// Whether work that no client asked for may write now.
    pub fn may_write(&self) -> bool {
        self.node.is_primary() && self.server.may_replicate()
    }

    /// A writable replica grants nothing, since its primary may be granting the same.
    pub fn require_primary(&self) -> CommandResult {
        self.node.is_primary().then_some(()).ok_or(Error::ReadOnly)
    }

    pub fn new_token(&mut self) -> CommandResult<Token> {
        self.require_primary()?;
        Ok(self.node.tokens.issue(self.server.now_us()))
    }

    /// The key of that name in the selected database.
    pub fn db_key(&self, name: &S::Str) -> DbKey {
        DbKey::new(self.server.db(), name.bytes())
    }

    /// Replicates a change to a key, and fires its keyspace notification.
    pub fn replicate_and_notify(
        &self,
        key: S::Key<'_>,
        name: &S::Str,
        record: &Record,
        body: Option<&S::Str>,
    ) {
        self.server.replicate(name, record.bytes(), body);
        self.server.notify(key, name, record.event);
    }

    /// Selects the database of a key that no client named, and works on it.
    pub fn with_key<R>(&mut self, db_key: &DbKey, work: impl FnOnce(&mut Self, &S::Str) -> R) -> R {
        self.server.select(db_key.db);
        let name = self.server.string(&db_key.key);
        work(self, &name)
    }
}
