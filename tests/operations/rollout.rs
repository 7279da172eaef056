//! Moving onto a live cache, and off it again.

use testkit::{Client, Server, cmd};

const KEYS: usize = 20;
const TYPES: [&str; 4] = ["cg-cached", "cg-filter", "cg-locked", "cg-serial"];

#[derive(Clone, Copy)]
enum Deployment {
    Today,
    First,
    Second,
}

/// An application whose row n is a counter that writers raise.
struct Application {
    client: Client,
    rows: [u32; KEYS],
    loads: usize,
}

impl Application {
    fn on(server: &Server) -> Self {
        let (client, rows) = (server.client(), [0; KEYS]);
        Self {
            client,
            rows,
            loads: 0,
        }
    }

    fn read(&mut self, deployment: Deployment, row: usize) -> String {
        let (client, key, truth) = (
            &mut self.client,
            format!("row:{row}"),
            self.rows[row].to_string(),
        );
        let (cached, token) = match deployment {
            Deployment::Today => {
                let reply = client.ok(["GET", &key]);
                ((!reply.is_nil()).then(|| reply.text()), 0)
            }
            Deployment::First => (client.read(["CACHE.GET", &key]).value, 0),
            Deployment::Second => {
                let read = client.read(["CACHE.LOCKGET", &key]);
                (read.value, read.number)
            }
        };
        cached.unwrap_or_else(|| {
            self.loads += 1;
            match deployment {
                Deployment::Second => client.ok(cmd!["CACHE.FILL", key, token, &truth]),
                _ => client.ok(["SET", &key, &truth, "EX", "300"]),
            };
            truth
        })
    }

    /// Reads every row from each deployment, while a writer that still uses `DEL` changes half.
    /// Only the changed rows may reach the database: the others must stay warm.
    fn serve(&mut self, deployments: [Deployment; 2]) {
        let loads_before = self.loads;
        for row in 0..KEYS {
            if row % 2 == 0 {
                self.rows[row] += 1;
                self.client.ok(format!("DEL row:{row}"));
            }
            for turn in 0..2 {
                let deployment = deployments[(turn + row / 2) % 2];
                assert_eq!(self.read(deployment, row), self.rows[row].to_string());
            }
        }
        assert_eq!(self.loads - loads_before, KEYS / 2);
    }
}

fn delete_keys_of_type(client: &mut Client, type_name: &str) -> usize {
    let (mut cursor, mut deleted) = ("0".to_owned(), 0);
    for _ in 0..1_000 {
        let page = client.ok(["SCAN", &cursor, "TYPE", type_name]);
        for key in page.array()[1].array() {
            deleted += client.int(["UNLINK", &key.text()]) as usize;
        }
        cursor = page.array()[0].text();
        if cursor == "0" {
            return deleted;
        }
    }
    panic!("the scan never ended");
}

#[test]
fn a_live_cache_takes_the_module_on_and_off_with_no_error_and_no_cold_start() {
    use Deployment::{First, Second, Today};
    let mut server = Server::with("--appendonly yes");
    let mut application = Application::on(&server);
    (0..KEYS).for_each(|row| drop(application.read(Today, row)));
    for mix in [
        [Today, First],
        [First, Second],
        [Second, Second],
        [Second, First],
    ] {
        application.serve(mix);
    }
    let mut operator = server.client();
    for command in [
        "GUARD.ADD filter a",
        "LOCK.ACQUIRE lock me 600000",
        "SEQ.CREATE serial",
    ] {
        operator.ok(command);
    }

    for type_name in TYPES {
        assert!(
            delete_keys_of_type(&mut operator, type_name) > 0,
            "{type_name}"
        );
    }
    application.serve([First, Today]);
    operator.ok("SAVE");
    server.rewrite_aof();
    server.shutdown("");
    server
        .try_restart_with(|builder| builder.without_module())
        .unwrap();

    application.client = server.client();
    application.serve([Today, Today]);
}

#[test]
fn an_aof_that_was_not_rewritten_still_needs_the_module() {
    let mut server = Server::with("--appendonly yes");
    server.client().ok("CACHE.SET key value");
    server.client().ok("DEL key");
    server.shutdown("");
    let log = server
        .try_restart_with(|builder| builder.without_module())
        .unwrap_err();
    assert!(log.contains("cacheguard.apply"), "{log}");
}
