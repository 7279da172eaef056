//! Fetches and parses `GUARD.INFO`.

use std::collections::HashMap;

use anyhow::Context;
use cacheguard_client::redis::{FromRedisValue, Value, from_redis_value};
use cacheguard_client::{Connection, Request};
use futures_util::{StreamExt, TryStreamExt};

use crate::pipeline;

/// The fields of `GUARD.INFO` that the subcommands use.
pub struct GuardInfo {
    pub blocking: bool,
    /// Why it is not blocking.
    pub reason: Option<String>,
    pub items: u64,
    pub capacity: Option<u64>,
    pub bytes: u64,
    pub estimated_error: f64,
    pub rebuild_due: bool,
    pub rebuilding: bool,
    pub rebuild_items: u64,
    /// The follower that it is tied to.
    pub follower: Option<String>,
}

impl GuardInfo {
    /// One for each filter, in order: `None` if the key doesn't exist.
    pub async fn fetch(
        connection: &Connection,
        filters: &[Vec<u8>],
    ) -> anyhow::Result<Vec<Option<Self>>> {
        let request = |filter| Request::keyed("GUARD.INFO", filter).repeatable();
        let requests: Vec<_> = filters.iter().map(request).collect();
        let replies = pipeline::outcomes(connection, &requests);
        replies.map(|reply| Self::parse(reply?)).try_collect().await
    }

    fn parse(reply: Value) -> anyhow::Result<Option<Self>> {
        let Some(mut fields) = from_redis_value(reply)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            blocking: take(&mut fields, "blocking")?,
            reason: take(&mut fields, "reason")?,
            items: take(&mut fields, "items")?,
            capacity: take(&mut fields, "capacity")?,
            bytes: take(&mut fields, "bytes")?,
            estimated_error: take(&mut fields, "estimated-error")?,
            rebuild_due: take(&mut fields, "rebuild-due")?,
            rebuilding: take(&mut fields, "rebuilding")?,
            rebuild_items: take::<Option<_>>(&mut fields, "rebuild-items")?.unwrap_or(0),
            follower: take(&mut fields, "follower")?,
        }))
    }
}

/// Removes a field from a reply that is a map.
pub fn take<T: FromRedisValue>(
    fields: &mut HashMap<String, Value>,
    name: &str,
) -> anyhow::Result<T> {
    let value = fields.remove(name).unwrap_or(Value::Nil);
    from_redis_value(value).with_context(|| format!("unexpected {name} in a reply"))
}
