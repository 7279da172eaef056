//! Connections to PostgreSQL, for `load` and `follow`.

use std::net::IpAddr;
use std::time::Duration;

use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::exit::Exit;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn connect(config: &Config) -> anyhow::Result<Client> {
    let (client, socket) = config.connect(tls()?).await.map_err(classify_error)?;
    // Its failure reaches the client's next call.
    tokio::spawn(socket);
    Ok(client)
}

/// Reads `postgres://user:password@host:port/database`. `PGPASSWORD` supplies a missing password.
pub fn parse_url(url: &str) -> anyhow::Result<Config> {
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
pub fn tls() -> anyhow::Result<MakeRustlsConnect> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let provider = rustls::crypto::ring::default_provider().into();
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(MakeRustlsConnect::new(config.with_no_client_auth()))
}

/// Gives an error its exit status. Transient errors get `Unavailable`.
pub fn classify_error(error: Error) -> anyhow::Error {
    let Some(said) = error.as_db_error() else {
        return Exit::Unavailable.because(format!("database: {:#}", anyhow::Error::new(error)));
    };
    server_error(said.code().code(), said.message())
}

/// The same for an SQLSTATE and its message.
pub fn server_error(code: &str, message: &str) -> anyhow::Error {
    let exit = match code {
        "28000" | "28P01" | "42501" => Exit::Denied,
        // A slot is in use, or another follower has just created it.
        "55006" | "42710" => Exit::Unavailable,
        code if code.starts_with("57") || code.starts_with("53") => Exit::Unavailable,
        _ => Exit::Failed,
    };
    exit.because(format!("the database says: {message}"))
}
