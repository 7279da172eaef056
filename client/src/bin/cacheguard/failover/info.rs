//! What a server's `INFO` says about its replication and its recoveries.

use std::collections::HashMap;

use anyhow::Context;
use cacheguard_client::redis::cmd;
use cacheguard_client::{Node, Result};

use crate::exit::Exit;

pub struct Info {
    pub node: Node,
    fields: HashMap<String, String>,
}

/// A replica as its primary or a Sentinel lists it.
pub struct Replica {
    pub node: Node,
    pub host: String,
    pub port: u16,
}

impl Replica {
    /// It is reached with the login and the TLS settings of `primary`.
    pub fn new(primary: &Node, host: &str, port: u16) -> Self {
        Self {
            node: primary.peer(host, port),
            host: host.into(),
            port,
        }
    }
}

impl Info {
    pub async fn fetch(node: &Node) -> Result<Self> {
        let sections = ["server", "replication", "cacheguard"];
        let text: String = node.query(cmd("INFO").arg(&sections)).await?;
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Ok(Self {
            node: node.clone(),
            fields: fields.map(|(k, v)| (k.into(), v.into())).collect(),
        })
    }

    /// Empty if there is no such field.
    pub fn text(&self, field: &str) -> &str {
        self.fields.get(field).map_or("", String::as_str)
    }

    pub fn is_primary(&self) -> bool {
        self.text("role") == "master"
    }

    pub fn require_primary(&self) -> anyhow::Result<()> {
        if self.is_primary() {
            return Ok(());
        }
        let (host, port) = (self.text("master_host"), self.text("master_port"));
        Err(Exit::Usage.because(format!(
            "{} is a replica of {host}:{port}; --url must name the primary to replace",
            self.node
        )))
    }

    /// Whether this is a replica that has applied all that `primary` had written.
    pub fn has_caught_up_with(&self, primary: &Self) -> bool {
        let goal = primary.number("master_repl_offset");
        self.text("master_link_status") == "up"
            && self.text("master_replid") == primary.text("master_replid")
            && goal.is_some_and(|goal| self.number("slave_repl_offset") >= Some(goal))
    }

    /// A primary's online replicas, the least behind first.
    pub fn replicas(&self) -> Vec<Replica> {
        let lines = (0..).map_while(|index| self.fields.get(&format!("slave{index}")));
        let mut replicas: Vec<_> = lines.filter_map(|line| self.replica(line)).collect();
        replicas.sort_by_key(|&(offset, _)| std::cmp::Reverse(offset));
        replicas.into_iter().map(|(_, replica)| replica).collect()
    }

    /// Reads `ip=10.0.0.7,port=6379,state=online,offset=42`.
    fn replica(&self, line: &str) -> Option<(u64, Replica)> {
        let fields: HashMap<_, _> = line.split(',').filter_map(|f| f.split_once('=')).collect();
        let port = fields.get("port")?.parse().ok()?;
        let replica = Replica::new(&self.node, fields.get("ip")?, port);
        let offset = fields.get("offset")?.parse().ok()?;
        (*fields.get("state")? == "online").then_some((offset, replica))
    }

    /// Fails unless the server has a module that knows planned failovers.
    pub fn recoveries(&self) -> anyhow::Result<u64> {
        self.number("cacheguard_recovery_left_ms")
            .and(self.number("cacheguard_recoveries"))
            .with_context(|| {
                let node = &self.node;
                format!("{node} has no cacheguard module, or one too old for a planned failover")
            })
    }

    fn number(&self, field: &str) -> Option<u64> {
        self.text(field).parse().ok()
    }
}
