//! Runs the snippets of `docs/client.md`. Each module starts with one, laid out as on the page.

/// A test of the module's snippet.
macro_rules! check {
    ($($body:tt)*) => {
        #[test]
        fn runs() {
            use {crate::support, testkit::Server};
            support::run(async { $($body)* });
        }
    };
}

#[test]
fn every_snippet_is_here() {
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let (page, here) = (
        include_str!("../../../docs/client.md"),
        words(include_str!("manual.rs")),
    );
    for block in page.split("```rust").skip(1) {
        let (snippet, _) = block.split_once("```").unwrap();
        assert!(
            here.contains(&format!("{{ {} check!", words(snippet))),
            "{snippet}"
        );
    }
}

#[rustfmt::skip]
mod connecting {
    use cacheguard_client::{Config, Connection, Request, Result};

    // The URL is like redis://host:6379 or redis+sentinel://s1,s2,s3/mymaster.
    async fn connect(url: &str) -> Result<Connection> {
        let mut config = Config::from_url(url)?;
        config.password = std::env::var("REDISCLI_AUTH").ok();
        // The prefix goes before cache keys, tags, guards, budgets, locks and sequences.
        Ok(Connection::with_config(&config).await?.with_prefix("shop:"))
    }

    // Any command can be sent. It is routed by the key you name, which gets no prefix.
    async fn is_known(connection: &Connection, id: u64) -> Result<bool> {
        let request = Request::keyed("GUARD.EXISTS", "shop:users").arg(id).repeatable();
        connection.query(&request).await
    }

    check! {
        let server = Server::start();
        server.client().ok("GUARD.ADD shop:users 1");
        let connection = connect(&server.url()).await.unwrap();
        assert!(is_known(&connection, 1).await.unwrap());
        assert!(!is_known(&connection, 2).await.unwrap());
    }
}

#[rustfmt::skip]
mod reading {
    use std::{collections::HashMap, io, time::Duration};
    use cacheguard_client::{Bytes, Cache, CacheOptions, Connection, Guard, Key, ReadError, Row};

    type Read<T> = Result<T, ReadError<io::Error>>;

    // Make it once, and clone it.
    fn cache(connection: &Connection) -> Cache {
        Cache::new(connection, CacheOptions {
            lifetime: Some(Duration::from_secs(600)),
            stale: Some(Duration::from_secs(30)),
            ..CacheOptions::default()
        })
    }

    // A loader gives a value, None for "no such row", or an error.
    async fn user(cache: &Cache, id: u64) -> Read<Option<Bytes>> {
        cache.get_or_load(format!("user:{id}"), move || select_user(id)).await
    }

    // A guard keeps ids that don't exist from the database. Purging a tag drops all of its entries.
    fn user_key(id: &u64) -> Key {
        Key::new(format!("user:{id}")).guard(&Guard::new("users"), id.to_string()).tag("people")
    }

    // One call of the loader for all the misses, in any slots.
    async fn users(cache: &Cache, ids: &[u64]) -> Read<Vec<Option<Bytes>>> {
        cache.get_or_load_many(ids, user_key, select_users).await
    }

    // These stand for your database. A Row can carry tags, a lifetime and a version.
    async fn select_user(id: u64) -> io::Result<Option<Row>> {
        let json = format!(r#"{{"id":{id},"team":7}}"#);
        Ok(Some(Row { tags: vec!["team:7".into()], ..json.into() }))
    }

    async fn select_users(ids: Vec<u64>) -> io::Result<HashMap<u64, String>> {
        Ok(ids.into_iter().map(|id| (id, format!(r#"{{"id":{id}}}"#))).collect())
    }

    check! {
        let server = Server::start();
        server.client().pipeline(["GUARD.ADD users 1 2", "GUARD.ARM users"]);
        let cache = cache(&support::connect(&server.url()).await);
        let first = user(&cache, 1).await.unwrap();
        assert_eq!(first, Some(r#"{"id":1,"team":7}"#.into()));
        let all = users(&cache, &[1, 2, 3]).await.unwrap();
        assert_eq!(all, [first, Some(r#"{"id":2}"#.into()), None]);
    }
}

#[rustfmt::skip]
mod writing {
    use cacheguard_client::{Cache, Change, Guard, Key};

    type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

    // Adds the id to the guard and runs the transaction. Then adds it again, invalidates and purges.
    async fn insert(cache: &Cache, insert_and_commit: impl Future<Output = Outcome>) -> Outcome {
        let user = Key::new("user:43").guard(&Guard::new("users"), "43");
        cache.commit(Change::from([user]).purge("team:7"), insert_and_commit).await?
    }

    // `write` does the same, and readers of its keys wait until the transaction is over.
    async fn update(cache: &Cache, update_and_commit: impl Future<Output = Outcome>) -> Outcome {
        cache.write(["user:42", "team:7"], update_and_commit).await?
    }

    // After a commit made elsewhere.
    async fn changed(cache: &Cache) -> Outcome {
        cache.invalidate("user:42").await?;
        Ok(cache.purge("team:7").await?)
    }

    check! {
        let server = Server::start();
        let (cache, mut redis) = (support::cache(&server.url(), Default::default()).await, server.client());
        let fill = ["CACHE.SET user:42 old", "CACHE.SET members old TAGS 1 team:7"];
        let states = || ["user:42", "members"].map(|key| server.client().read(["CACHE.GET", key]).status);
        redis.pipeline(fill);
        insert(&cache, async { Ok(()) }).await.unwrap();
        assert_eq!(redis.int("GUARD.EXISTS users 43"), 1);
        assert_eq!(states(), ["hit", "miss"]);
        redis.pipeline(fill);
        update(&cache, async { Ok(()) }).await.unwrap();
        assert_eq!(states(), ["miss", "hit"]);
        redis.pipeline(fill);
        changed(&cache).await.unwrap();
        assert_eq!(states(), ["miss", "miss"]);
    }
}

#[rustfmt::skip]
mod sequences {
    use cacheguard_client::{Connection, Period, Result, Sequence, SequenceOptions};

    async fn deploy(connection: &Connection) -> Result<bool> {
        Sequence::new(connection, "orders").create(&SequenceOptions {
            prefix: Some("ORD".into()),
            period: Some((Period::Day, "Europe/Paris".into())),
            ..SequenceOptions::default()
        }).await
    }

    async fn order_number(connection: &Connection) -> Result<String> {
        Sequence::new(connection, "orders").next().await
    }

    check! {
        let server = Server::start();
        let connection = support::connect(&server.url()).await;
        assert!(deploy(&connection).await.unwrap());
        let number = order_number(&connection).await.unwrap();
        assert!(number.starts_with("ORD") && number.ends_with('1'), "{number}");
    }
}

#[rustfmt::skip]
mod locks {
    use std::time::Duration;
    use cacheguard_client::{Connection, LockOptions, Result};

    // True if the invoices were sent, with the lock held throughout.
    async fn bill(connection: &Connection, send_invoices: impl AsyncFnOnce(u64)) -> Result<bool> {
        let options = LockOptions { wait: Duration::from_secs(5), ..LockOptions::default() };
        let Some(lock) = connection.lock("invoices", &options).await? else {
            return Ok(false);
        };
        tokio::select! {
            () = send_invoices(lock.token()) => {}
            () = lock.lost() => {}
        }
        lock.release().await
    }

    check! {
        let server = Server::start();
        let connection = support::connect(&server.url()).await;
        let send = async |fence| assert_eq!(server.client().map("LOCK.INFO invoices")["token"], fence as i64);
        assert!(bill(&connection, send).await.unwrap());
    }
}

#[rustfmt::skip]
mod redlock {
    use cacheguard_client::{Config, LockGuard, LockOptions, Redlock, Result};

    async fn lock_invoices(urls: [&str; 5]) -> Result<Option<LockGuard>> {
        let servers = urls.into_iter().map(Config::from_url).collect::<Result<Vec<_>>>()?;
        let redlock = Redlock::connect(&servers).await?;
        redlock.lock("invoices", &LockOptions::default()).await
    }

    check! {
        let servers = [(); 5].map(|()| Server::start());
        let urls = servers.each_ref().map(Server::url);
        // Servers that have just started grant nothing for a whole ttl.
        support::until("all answer", async || {
            let lock = lock_invoices(urls.each_ref().map(String::as_str)).await;
            lock.is_err_and(|error| error.to_string().contains("quarantine"))
        }).await;
    }
}
