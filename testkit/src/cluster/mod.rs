//! A Redis Cluster of three primaries on loopback. A node is named by its index.

mod client;
mod migration;

use std::ops::RangeInclusive;

pub use client::{ClusterClient, SLOTS, slot_of};
pub use migration::{Migration, SlotMove};

use crate::{Client, Reply, Server, ServerBuilder, eventually};

const PRIMARIES: usize = 3;
/// A short timeout makes gossip quick. Only the test promotes a replica, so that a stall on a
/// loaded machine changes no roles.
const OPTIONS: &str = "--cluster-enabled yes --cluster-node-timeout 3000 \
    --cluster-replica-no-failover yes --cluster-require-full-coverage no \
    --cluster-allow-replica-migration no --cluster-replica-validity-factor 0";

/// Nodes 0 to 2 start as primaries, each with a third of the slots. Node 3 + n replicates node n.
#[derive(Debug)]
pub struct Cluster {
    pub nodes: Vec<Server>,
    ids: Vec<String>,
}

/// A run of slots and the port of their primary.
type Ownership = (RangeInclusive<u16>, u16);

impl Cluster {
    /// Three primaries.
    pub fn start() -> Self {
        Self::new(Self::options(), 0)
    }

    /// Three primaries with a replica each.
    pub fn with_replicas() -> Self {
        Self::new(Self::options(), 1)
    }

    /// What every node needs, to add to and pass to [`Self::new`].
    pub fn options() -> ServerBuilder {
        Server::builder().args(OPTIONS)
    }

    pub fn new(options: ServerBuilder, replicas_each: usize) -> Self {
        let count = PRIMARIES * (1 + replicas_each);
        let nodes: Vec<_> = (0..count).map(|_| options.clone().start()).collect();
        let id = |node: &Server| node.client().text("CLUSTER MYID");
        let ids = nodes.iter().map(id).collect();
        let cluster = Self { nodes, ids };
        cluster.deal_slots();
        cluster.introduce();
        for replica in PRIMARIES..count {
            let follow = ["CLUSTER", "REPLICATE", cluster.id(replica % PRIMARIES)];
            cluster.nodes[replica].client().ok(follow);
        }
        cluster.settle();
        cluster
    }

    /// A client that follows redirections.
    pub fn client(&self) -> ClusterClient {
        ClusterClient::new(self.nodes.iter().map(Server::port).collect())
    }

    /// The URL of a running node.
    pub fn url(&self) -> String {
        self.nodes[self.any_running()].url()
    }

    pub fn id(&self, node: usize) -> &str {
        &self.ids[node]
    }

    /// The primary that serves `slot`, even if it is dead.
    pub fn owner(&self, slot: u16) -> usize {
        let mut client = self.nodes[self.any_running()].client();
        self.node_at(port_of_slot(&mut client, slot))
    }

    /// The server that holds `key`.
    pub fn server_of(&self, key: impl AsRef<[u8]>) -> &Server {
        &self.nodes[self.owner(slot_of(key))]
    }

    /// The running primaries.
    pub fn primaries(&self) -> Vec<usize> {
        let is_primary = |&node: &usize| self.primary_of(node).is_none();
        self.running().filter(is_primary).collect()
    }

    /// A running primary that doesn't serve `slot`.
    pub fn other_primary(&self, slot: u16) -> usize {
        let owner = self.owner(slot);
        let other = self.primaries().into_iter().find(|&node| node != owner);
        other.expect("a second primary")
    }

    /// The node that a running node replicates.
    pub fn primary_of(&self, node: usize) -> Option<usize> {
        let info = self.nodes[node].client().info("replication");
        info.get("master_port")?;
        Some(self.node_at(info.int("master_port") as u16))
    }

    /// A running replica of `primary`.
    #[track_caller]
    pub fn replica_of(&self, primary: usize) -> usize {
        let follows = |&node: &usize| self.primary_of(node) == Some(primary);
        self.running().find(follows).expect("a running replica")
    }

    /// Promotes the replica of `primary` and returns it. A running primary hands over without
    /// loss and becomes the replica; a killed one is voted out.
    pub fn fail_over(&self, primary: usize) -> usize {
        let heir = self.replica_of(primary);
        let order = match self.nodes[primary].is_running() {
            true => "CLUSTER FAILOVER",
            false => "CLUSTER FAILOVER FORCE",
        };
        let mut client = self.nodes[heir].client();
        let mut polls = 0..;
        eventually("the replica is promoted", || {
            // The server gives an attempt up after five seconds.
            if polls.next().is_some_and(|poll| poll % 300 == 0) {
                client.call(order);
            }
            client.info("replication").text("role") == "master"
        });
        self.settle();
        heir
    }

    /// `kill -9`.
    pub fn kill(&mut self, node: usize) {
        self.nodes[node].kill();
    }

    /// Starts a node again from its files, after a `kill -9` if it still runs.
    pub fn restart(&mut self, node: usize) {
        self.nodes[node].restart();
        self.settle();
    }

    /// Waits until the running nodes serve, agree on slots and roles, and replicas are in step.
    pub fn settle(&self) {
        eventually("the nodes agree", || {
            let views: Vec<_> = self.running().map(|node| self.view(node)).collect();
            views.iter().all(|view| view.is_some() && *view == views[0])
        });
        for node in self.running() {
            let primary = self.primary_of(node).map(|primary| &self.nodes[primary]);
            if let Some(primary) = primary.filter(|primary| primary.is_running()) {
                self.nodes[node].await_sync(primary);
            }
        }
    }

    /// Checks every replica's digest against its primary's.
    #[track_caller]
    pub fn assert_replicas_agree(&self) {
        let pairs = self.running().flat_map(|n| Some((n, self.primary_of(n)?)));
        for (replica, primary) in pairs {
            let (replica, primary) = (&self.nodes[replica], &self.nodes[primary]);
            primary.assert_agrees("the replica", || {
                replica.await_sync(primary);
                replica.digest()
            });
        }
    }

    fn deal_slots(&self) {
        let first = |node: usize| usize::from(SLOTS) * node / PRIMARIES;
        for (index, node) in self.nodes.iter().enumerate() {
            let mut client = node.client();
            client.ok(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < PRIMARIES {
                let (first, last) = (first(index), first(index + 1) - 1);
                client.ok(format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            }
        }
    }

    /// Every pair meets, which is quicker than leaving it to gossip.
    fn introduce(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            let meet = |other: &Server| format!("CLUSTER MEET 127.0.0.1 {}", other.port());
            node.client().pipeline(self.nodes[..index].iter().map(meet));
        }
        for node in &self.nodes {
            let mut client = node.client();
            eventually("the nodes know each other", || {
                let known = client.text("CLUSTER NODES");
                self.ids.iter().all(|id| known.contains(id))
            });
        }
    }

    /// What a node believes about slots, roles and the epoch; `None` while it doesn't serve.
    fn view(&self, node: usize) -> Option<(Vec<Ownership>, Vec<String>)> {
        let mut client = self.nodes[node].client();
        let info = client.call("CLUSTER INFO");
        let info = (!info.is_error()).then(|| info.text())?;
        let epoch = info.lines().find(|line| line.contains("current_epoch"))?;
        let mut beliefs = vec![epoch.to_owned()];
        let known = client.text("CLUSTER NODES");
        for other in self.running() {
            let line = known
                .lines()
                .find(|line| line.starts_with(self.id(other)))?;
            let fields: Vec<_> = line.split(' ').collect();
            let failing = fields[2].split(',').any(|flag| flag.starts_with("fail"));
            beliefs.push((!failing).then(|| fields[3].to_owned())?);
        }
        let serves = info.contains("cluster_state:ok") && info.contains("slots_assigned:16384");
        serves.then(|| (slot_map(&mut client), beliefs))
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].is_running())
    }

    fn any_running(&self) -> usize {
        self.running().next().expect("a running node")
    }

    fn node_at(&self, port: u16) -> usize {
        let node = self.nodes.iter().position(|node| node.port() == port);
        node.expect("a port of this cluster")
    }
}

/// The port of the primary that serves `slot`, as the node behind `client` has it.
pub fn port_of_slot(client: &mut Client, slot: u16) -> u16 {
    let map = slot_map(client);
    let run = map.iter().find(|(slots, _)| slots.contains(&slot));
    run.expect("every slot has an owner").1
}

fn slot_map(client: &mut Client) -> Vec<Ownership> {
    let run = |run: &Reply| {
        let run = run.array();
        let slots = run[0].int() as u16..=run[1].int() as u16;
        (slots, run[2].array()[1].int() as u16)
    };
    client.ok("CLUSTER SLOTS").array().iter().map(run).collect()
}
