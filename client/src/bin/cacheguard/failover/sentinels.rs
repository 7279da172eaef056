//! Asks the Sentinels about one primary.

use std::collections::HashMap;
use std::time::Duration;

use cacheguard_client::redis::{FromRedisValue, cmd};
use cacheguard_client::{Node, Result};
use futures_util::future::join_all;
use tokio::time::timeout;

/// The primary may be paused meanwhile, so a silent Sentinel isn't given long.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Sentinels<'a> {
    pub nodes: &'a [Node],
    pub name: &'a str,
}

/// What one Sentinel believes.
pub struct View<'a> {
    pub sentinel: &'a Node,
    /// A promoted replica, as soon as the Sentinel has seen the promotion.
    pub primary: (String, u16),
    pub is_failing_over: bool,
    /// How long a primary may be silent before it counts as down.
    pub down_after: Duration,
}

type Fields = HashMap<String, String>;

impl<'a> Sentinels<'a> {
    /// The views of those that answer.
    pub async fn views(self) -> Vec<View<'a>> {
        let view = async |sentinel| timeout(PATIENCE, self.view(sentinel)).await.ok()?.ok();
        let views = join_all(self.nodes.iter().map(view)).await;
        views.into_iter().flatten().collect()
    }

    /// The first Sentinel that answers, or the error of the last.
    pub async fn any_view(self) -> Result<View<'a>> {
        match self.views().await.into_iter().next() {
            Some(view) => Ok(view),
            None => self.view(&self.nodes[self.nodes.len() - 1]).await,
        }
    }

    async fn view(self, sentinel: &'a Node) -> Result<View<'a>> {
        // In this order, a failover that ends between the two replies is still noticed.
        let fields: Fields = self.ask(sentinel, "MASTER").await?;
        let down_after = text(&fields, "down-after-milliseconds").parse();
        Ok(View {
            sentinel,
            primary: self.ask(sentinel, "GET-MASTER-ADDR-BY-NAME").await?,
            is_failing_over: has_flag(&fields, "failover_in_progress"),
            down_after: down_after.map_or(Duration::MAX, Duration::from_millis),
        })
    }

    /// The replicas that this Sentinel knows, and whether it might promote each.
    pub async fn replicas(self, sentinel: &Node, primary: &Node) -> Result<Vec<(Node, bool)>> {
        let replicas: Vec<Fields> = self.ask(sentinel, "REPLICAS").await?;
        let read = |fields: &Fields| {
            let node = primary.peer(text(fields, "ip"), text(fields, "port").parse().ok()?);
            let is_up = !has_flag(fields, "s_down");
            Some((node, is_up && text(fields, "slave-priority") != "0"))
        };
        Ok(replicas.iter().filter_map(read).collect())
    }

    pub async fn ask<T: FromRedisValue>(self, sentinel: &Node, subcommand: &str) -> Result<T> {
        let mut command = cmd("SENTINEL");
        sentinel.query(command.arg(subcommand).arg(self.name)).await
    }
}

fn text<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("", String::as_str)
}

fn has_flag(fields: &Fields, flag: &str) -> bool {
    text(fields, "flags").split(',').any(|set| set == flag)
}
