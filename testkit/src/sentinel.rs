//! A primary and its replica, watched by three Sentinels.

use std::fs;
use std::process::Command;

use crate::server::server_binary;
use crate::{Client, Port, Process, Server, ServerBuilder, TempDir};
use crate::{eventually, eventually_some, tempdir};

const NAME: &str = "main";
const COUNT: usize = 3;

pub struct Sentinels {
    sentinels: Vec<Sentinel>,
    pub primary: Server,
    pub replica: Server,
}

impl Sentinels {
    pub fn start() -> Self {
        Self::with(Server::builder(), "")
    }

    /// `config` is added to each Sentinel's file. It must leave their default user without a password.
    pub fn with(servers: ServerBuilder, config: &str) -> Self {
        let (primary, replica) = (servers.clone().start(), servers.start());
        replica.replica_of(&primary);
        let sentinels: Vec<_> = (0..COUNT)
            .map(|_| Sentinel::start(&primary, config))
            .collect();
        sentinels.iter().for_each(Sentinel::await_company);
        Self {
            sentinels,
            primary,
            replica,
        }
    }

    pub fn url(&self) -> String {
        let address = |sentinel: &Sentinel| format!("127.0.0.1:{}", sentinel.port.number());
        let addresses: Vec<_> = self.sentinels.iter().map(address).collect();
        format!("redis+sentinel://{}/{NAME}", addresses.join(","))
    }

    pub fn ports(&self) -> Vec<u16> {
        self.sentinels.iter().map(|one| one.port.number()).collect()
    }

    /// Kills the Sentinel that the URL lists first. The other two are still a majority.
    pub fn kill_first_sentinel(&mut self) {
        self.sentinels[0].process.kill();
    }

    pub fn kill_sentinels(&mut self) {
        self.sentinels.iter_mut().for_each(|one| one.process.kill());
    }

    /// Has the replica promoted while the primary lives. The two fields then swap.
    pub fn fail_over(&mut self) {
        let mut sentinel = self.sentinels[COUNT - 1].client();
        eventually("a Sentinel starts the failover", || {
            !sentinel.call(["SENTINEL", "FAILOVER", NAME]).is_error()
        });
        self.await_promotion();
    }

    /// Waits until every live Sentinel names the replica as the primary. The two fields then swap.
    pub fn await_promotion(&mut self) {
        let port = self.replica.port().to_string();
        for sentinel in &mut self.sentinels {
            eventually("the Sentinels name the new primary", || {
                let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME];
                sentinel.process.exit_status().is_some()
                    || sentinel.client().ok(ask).array()[1].text() == port
            });
        }
        std::mem::swap(&mut self.primary, &mut self.replica);
    }
}

struct Sentinel {
    process: Process,
    port: Port,
    _dir: TempDir,
}

impl Sentinel {
    fn start(primary: &Server, extra: &str) -> Self {
        let (port, dir) = (Port::reserve(), tempdir().expect("a temporary directory"));
        let config = dir.path().join("sentinel.conf");
        let text = format!(
            "bind 127.0.0.1\nport {}\n\
             sentinel monitor {NAME} 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds {NAME} 3000\n\
             sentinel failover-timeout {NAME} 5000\n{extra}\n",
            port.number(),
            primary.port(),
        );
        fs::write(&config, text).expect("the directory is writable");
        let mut command = Command::new(server_binary());
        command
            .arg(config)
            .arg("--sentinel")
            .current_dir(dir.path());
        Self {
            process: Process::spawn(&mut command, &dir.path().join("sentinel.log")),
            port,
            _dir: dir,
        }
    }

    fn client(&self) -> Client {
        eventually_some("the Sentinel listens", || {
            Client::connect(self.port.number()).ok()
        })
    }

    fn await_company(&self) {
        let mut client = self.client();
        eventually("the Sentinel knows its peers and the replica", || {
            let view = client.map(["SENTINEL", "MASTER", NAME]);
            view["num-other-sentinels"].text() == (COUNT - 1).to_string()
                && view["num-slaves"].text() == "1"
        });
    }
}
