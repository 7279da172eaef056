//! The program through which `tests/languages` drives this library. Its README has the protocol.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cacheguard_client::{
    Bytes, Cache, CacheOptions, Change, Connection, Guard, Key, LockOptions, Row, Sequence,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

type Outcome<T = Value> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What the last `open` made.
struct Client {
    connection: Connection,
    cache: Cache,
    guard: Option<Guard>,
}

#[derive(Default)]
struct Program {
    client: Mutex<Option<Arc<Client>>>,
    asked: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Value>>>,
}

/// One request.
#[derive(Clone)]
struct Call {
    program: Arc<Program>,
    request: Arc<Value>,
}

fn main() -> Outcome<()> {
    log::set_logger(&Stderr).map_err(|error| error.to_string())?;
    log::set_max_level(log::LevelFilter::Warn);
    let runtime = tokio::runtime::Runtime::new()?;
    let program = Arc::new(Program::default());
    let mut running = HashMap::<u64, AbortHandle>::new();
    for line in std::io::stdin().lines() {
        let line: Value = serde_json::from_str(&line?)?;
        if let Some(ask) = line["answer"].as_u64() {
            if let Some(asker) = program.waiting.lock().unwrap().remove(&ask) {
                let _ = asker.send(line);
            }
            continue;
        }
        if let Some(target) = line["target"].as_u64().and_then(|id| running.get(&id)) {
            target.abort();
        }
        let (id, program, request) = (number(&line["id"]), program.clone(), Arc::new(line));
        let task = runtime.spawn(Call { program, request }.run());
        running.retain(|_, task| !task.is_finished());
        running.insert(id, task.abort_handle());
        runtime.spawn(async move {
            match task.await.unwrap_or_else(|error| Err(error.into())) {
                Ok(result) => println!("{}", json!({"id": id, "ok": result})),
                Err(error) => println!("{}", json!({"id": id, "error": error.to_string()})),
            }
        });
    }
    Ok(())
}

impl Call {
    async fn run(self) -> Outcome {
        let request = &self.request;
        let key = text(&request["key"]);
        match text(&request["op"]) {
            "open" => *self.program.client.lock().unwrap() = Some(open(request).await?.into()),
            "get" => return self.clone().get(key.into()).await,
            "batch" => return self.batch().await,
            "write" => {
                let change = Change::from([self.key(key)]);
                let change = texts(&request["tags"]).fold(change, Change::purge);
                let client = self.client();
                client.cache.commit(change, self.ask(json!({}))).await??;
            }
            "invalidate" => self.client().cache.invalidate(key).await?,
            "purge" => self.client().cache.purge(text(&request["tag"])).await?,
            "lock" => return self.lock(key).await,
            "next" => {
                let sequence = Sequence::new(&self.client().connection, key);
                return Ok(sequence.next::<String>().await?.into());
            }
            "cancel" => {}
            op => return Err(format!("unknown op {op:?}").into()),
        }
        Ok(Value::Null)
    }

    fn get(self, key: String) -> BoxFuture<'static, Outcome> {
        let (client, tagged) = (self.client(), self.key(&key));
        let loader = move || async move {
            let answer = self.ask(json!({"keys": [key]})).await?;
            Outcome::Ok(match answer["get"].as_str() {
                Some(other) => self.row(&self.clone().get(other.into()).await?),
                None => self.row(&answer["rows"][&key]),
            })
        };
        let read = async move { client.cache.get_or_load(tagged, loader).await };
        read.map(|read| decode(read.map_err(|e| e.to_string())?))
            .boxed()
    }

    async fn batch(&self) -> Outcome {
        let (client, call) = (self.client(), self.clone());
        let loader = move |keys: Vec<String>| async move {
            let rows = &call.ask(json!({"keys": keys})).await?["rows"];
            let row = |key| call.row(&rows[&key]).map(|row| (key, row));
            Outcome::Ok(keys.into_iter().filter_map(row).collect())
        };
        let keys: Vec<_> = texts(&self.request["keys"]).collect();
        let read = client
            .cache
            .get_or_load_many(&keys, |k| self.key(k), loader);
        let values = read.await.map_err(|error| error.to_string())?;
        values.into_iter().map(decode).collect()
    }

    async fn lock(&self, key: &str) -> Outcome {
        let options = LockOptions {
            ttl: millis(&self.request["ttl_ms"]),
            wait: millis(&self.request["wait_ms"]),
            ..LockOptions::default()
        };
        let Some(lock) = self.client().connection.lock(key, &options).await? else {
            return Ok(false.into());
        };
        tokio::select! {
            left = self.ask(json!({"fence": lock.token().to_string()})) => drop(left?),
            () = lock.lost() => println!("{}", json!({"id": self.request["id"], "lost": true})),
        }
        lock.release().await?;
        Ok(true.into())
    }

    async fn ask(&self, mut question: Value) -> Outcome {
        let ask = self.program.asked.fetch_add(1, Ordering::Relaxed) + 1;
        let (asker, answer) = oneshot::channel();
        self.program.waiting.lock().unwrap().insert(ask, asker);
        (question["id"], question["ask"]) = (self.request["id"].clone(), ask.into());
        println!("{question}");
        let answer = answer.await?;
        match answer["error"].as_str() {
            Some(error) => Err(error.into()),
            None => Ok(answer),
        }
    }

    fn client(&self) -> Arc<Client> {
        let client = self.program.client.lock().unwrap().clone();
        client.expect("`open` comes first")
    }

    fn key(&self, name: &str) -> Key {
        let key = texts(&self.request["tags"]).fold(Key::new(name), Key::tag);
        match &self.client().guard {
            Some(guard) => key.guard(guard, name),
            None => key,
        }
    }

    fn row(&self, row: &Value) -> Option<Row> {
        let is_tagged = texts(&self.request["tags"]).next().is_some();
        (!row.is_null()).then(|| Row {
            tags: texts(&row["tags"]).filter(|_| !is_tagged).collect(),
            ..row.to_string().into()
        })
    }
}

async fn open(request: &Value) -> Outcome<Client> {
    let ports = request["ports"].as_array().into_iter().flatten();
    let hosts: Vec<_> = ports.map(|port| format!("127.0.0.1:{port}")).collect();
    let url = match text(&request["mode"]) {
        "sentinel" => format!("redis+sentinel://{}/main", hosts.join(",")),
        _ => format!("redis://{}", hosts.join(",")),
    };
    let connection = Connection::open(&url).await?;
    let connection = connection.with_prefix(text(&request["prefix"]));
    let budget = u32::try_from(number(&request["budget"]))?;
    let options = CacheOptions {
        lifetime: Some(millis(&request["lifetime_ms"])),
        absent: Some(millis(&request["absent_ms"])),
        stale: Some(millis(&request["stale_ms"])),
        lease: millis(&request["lease_ms"]),
        wait: millis(&request["wait_ms"]),
        budget: (budget > 0).then(|| ("database".into(), budget)),
        outage_loads: number(&request["max_loads"]).try_into()?,
        ..CacheOptions::default()
    };
    Ok(Client {
        cache: Cache::new(&connection, options),
        connection,
        guard: match text(&request["guard"]) {
            "" => None,
            name if request["sharded"] == true => Some(Guard::sharded(name)?),
            name => Some(Guard::new(name)),
        },
    })
}

fn decode(value: Option<Bytes>) -> Outcome {
    Ok(serde_json::from_slice(value.as_deref().unwrap_or(b"null"))?)
}

fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

fn texts(field: &Value) -> impl Iterator<Item = String> {
    let items = field.as_array().into_iter().flatten();
    items.map(|item| text(item).into())
}

fn number(field: &Value) -> u64 {
    field.as_u64().expect("a number")
}

fn millis(field: &Value) -> Duration {
    Duration::from_millis(number(field))
}

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        eprintln!("{}", record.args());
    }

    fn flush(&self) {}
}
