//! The shapes of replies.

use std::rc::Rc;

use super::error::{CommandResult, Error};
use super::server::Server;
use crate::model::token::Token;
use crate::node::stats::Status;

#[derive(Clone, Copy)]
pub enum Reply<'a> {
    Nil,
    Ok,
    Integer(i64),
    Decimal(f64),
    Bytes(&'a [u8]),
    Error(&'a Error),
    /// That many replies follow.
    Array(usize),
    /// That many pairs follow.
    Map(usize),
}

impl From<u64> for Reply<'_> {
    fn from(number: u64) -> Self {
        Self::Integer(number as i64)
    }
}

impl From<usize> for Reply<'_> {
    fn from(count: usize) -> Self {
        Self::Integer(count as i64)
    }
}

impl From<bool> for Reply<'_> {
    fn from(yes: bool) -> Self {
        Self::Integer(yes.into())
    }
}

impl<'a> From<&'a str> for Reply<'a> {
    fn from(text: &'a str) -> Self {
        Self::Bytes(text.as_bytes())
    }
}

impl<'a, T: Into<Reply<'a>>> From<Option<T>> for Reply<'a> {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Nil, Into::into)
    }
}

/// Replies, as the last step of a command.
pub fn send<'a>(server: &impl Server, reply: impl Into<Reply<'a>>) -> CommandResult {
    server.reply(reply.into());
    Ok(())
}

pub fn send_map(server: &impl Server, fields: &[(&str, Reply)]) -> CommandResult {
    server.reply(Reply::Map(fields.len()));
    for &(name, value) in fields {
        server.reply(name.into());
        server.reply(value);
    }
    Ok(())
}

/// The reply to every read. `V` is borrowed, or shared among the waiters that one fill wakes.
pub struct Read<V> {
    pub status: Status,
    pub value: Option<V>,
    pub number: i64,
}

impl<V: AsRef<[u8]>> Read<V> {
    pub fn bare(status: Status, number: u64) -> Self {
        Self {
            status,
            value: None,
            number: number as i64,
        }
    }

    pub fn send(&self, server: &impl Server) {
        self.send_before(0, server);
    }

    /// Leaves the array open for that many more elements.
    #[inline(always)]
    pub fn send_before(&self, more: usize, server: &impl Server) {
        server.reply(Reply::Array(3 + more));
        server.reply(Status::NAMES[self.status as usize].into());
        server.reply(
            self.value
                .as_ref()
                .map(|value| Reply::Bytes(value.as_ref()))
                .into(),
        );
        server.reply(Reply::Integer(self.number));
    }
}

/// A reply prepared for a blocked client.
pub enum DeferredReply {
    Read(Read<Rc<[u8]>>),
    Lock(Option<Token>),
    Ok,
    Error(Error),
}

impl DeferredReply {
    pub fn send(&self, server: &impl Server) {
        match self {
            Self::Read(read) => read.send(server),
            Self::Lock(token) => server.reply((*token).into()),
            Self::Ok => server.reply(Reply::Ok),
            Self::Error(error) => server.reply(Reply::Error(error)),
        }
    }
}
