//! Walks one node's keys with `SCAN`.

use cacheguard_client::redis::cmd;
use cacheguard_client::{Node, Result};

/// A `SCAN` in progress. Like the command, it may return a key more than once.
pub struct Scan<'a> {
    node: &'a Node,
    filter: (&'a str, &'a str),
    count: usize,
    /// `None` once the scan is complete.
    cursor: Option<u64>,
}

impl<'a> Scan<'a> {
    /// `filter` is `MATCH` or `TYPE` with its argument, and `count` is the `COUNT` of each call.
    pub fn new(node: &'a Node, filter: (&'a str, &'a str), count: usize) -> Self {
        Self {
            node,
            filter,
            count,
            cursor: Some(0),
        }
    }

    /// The next keys, which may be none, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(cursor) = self.cursor else {
            return Ok(None);
        };
        let mut scan = cmd("SCAN");
        scan.arg((cursor, self.filter, "COUNT", self.count));
        let (next, keys): (u64, _) = self.node.query(&scan).await?;
        self.cursor = (next != 0).then_some(next);
        Ok(Some(keys))
    }
}
