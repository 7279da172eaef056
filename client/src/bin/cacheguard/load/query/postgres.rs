//! Runs the id query on PostgreSQL, and lists the open transactions there.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::TryStreamExt;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Column, Config, Error, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{RowSink, Transaction, refuse_replica, require_id_column};
use crate::exit::Exit;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// With `row_security` off, a query that a policy would filter fails instead of omitting rows.
const SESSION: &str = "SET default_transaction_read_only = on; SET row_security = off; \
    SET DateStyle = ISO";

/// Every transaction holds a lock on its own id, which any user may see. A prepared one has no
/// session, and autovacuum no user.
const OPEN_TRANSACTIONS: &str = "\
    SELECT coalesce(pid::text, '(prepared)'), coalesce(virtualxid, transactionid::text) \
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid) \
    WHERE locktype IN ('virtualxid', 'transactionid') AND mode = 'ExclusiveLock' AND (pid IS NULL \
    OR pid <> pg_backend_pid() AND datname = current_database() AND usesysid IS NOT NULL)";

pub struct Postgres(Client);

impl Postgres {
    pub async fn prepare(url: &str, sql: &str, verbatim: bool) -> anyhow::Result<Self> {
        let (client, socket) = configure(url)?
            .connect(tls()?)
            .await
            .map_err(classify_error)?;
        // Its failure reaches the client's next call.
        tokio::spawn(socket);
        client
            .batch_execute(SESSION)
            .await
            .map_err(classify_error)?;
        let replica = client.query_one("SELECT pg_is_in_recovery()", &[]).await;
        refuse_replica(replica.map_err(classify_error)?.get(0))?;
        let statement = client.prepare(sql).await.map_err(classify_error)?;
        let kinds: Vec<_> = statement.columns().iter().map(ambiguous_type).collect();
        require_id_column(&kinds, verbatim)?;
        Ok(Self(client))
    }

    pub async fn open_transactions(&self) -> anyhow::Result<HashSet<Transaction>> {
        let rows = self
            .0
            .query(OPEN_TRANSACTIONS, &[])
            .await
            .map_err(classify_error)?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    pub async fn scan(&self, sql: &str, rows: &mut RowSink<'_>) -> anyhow::Result<()> {
        let messages = self.0.simple_query_raw(sql).await.map_err(classify_error)?;
        let mut messages = std::pin::pin!(messages);
        while let Some(message) = messages.try_next().await.map_err(classify_error)? {
            if let SimpleQueryMessage::Row(row) = message {
                rows.push(row.try_get(0)?.map(str::as_bytes)).await?;
            }
        }
        Ok(())
    }
}

fn configure(url: &str) -> anyhow::Result<Config> {
    // The driver doesn't parse `verify-full`, but our TLS settings always verify certificates.
    let url = url.replace("sslmode=verify-full", "sslmode=require");
    let bad_url = |why| Exit::Usage.because(format!("bad database URL: {:#}", classify_error(why)));
    let mut config: Config = url.parse().map_err(bad_url)?;
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    // A local server's certificate is usually self-signed, and there is no network to protect.
    if config.get_ssl_mode() == SslMode::Prefer && config.get_hosts().iter().all(is_local) {
        config.ssl_mode(SslMode::Disable);
    }
    Ok(config)
}

fn is_local(host: &Host) -> bool {
    let Host::Tcp(name) = host else { return true };
    name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[expect(deprecated, reason = "ring, as for the connections to Redis")]
fn tls() -> anyhow::Result<MakeRustlsConnect> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let provider = rustls::crypto::ring::default_provider().into();
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(MakeRustlsConnect::new(config.with_no_client_auth()))
}

fn ambiguous_type(column: &Column) -> Option<String> {
    let clear = [
        Type::INT2,
        Type::INT4,
        Type::INT8,
        Type::NUMERIC,
        Type::TEXT,
        Type::VARCHAR,
        Type::UUID,
        Type::DATE,
    ];
    let kind = column.type_();
    let is_unambiguous = clear.contains(kind) || matches!(kind.kind(), Kind::Enum(_));
    (!is_unambiguous).then(|| format!("of type {}", kind.name()))
}

fn classify_error(error: Error) -> anyhow::Error {
    let Some(said) = error.as_db_error() else {
        return Exit::Unavailable.because(format!("database: {:#}", anyhow::Error::new(error)));
    };
    let exit = match said.code().code() {
        "28000" | "28P01" | "42501" => Exit::Denied,
        code if code.starts_with("57") || code.starts_with("53") => Exit::Unavailable,
        _ => Exit::Failed,
    };
    exit.because(format!("the database says: {}", said.message()))
}
