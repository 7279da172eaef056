//! Connections to MySQL and MariaDB, for `load` and `follow`.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Opts, OptsBuilder, Row, SslOpts};
use rustls::RootCertStore;

use crate::exit::Exit;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The protocol's limit. A binlog event holds a row twice, so it can exceed the server's setting.
const LARGEST_PACKET: usize = 1 << 30;

/// Reads `mysql://user:password@host:port/database`. `MYSQL_PWD` supplies a missing password.
pub fn parse_url(url: &str) -> anyhow::Result<Opts> {
    let url = match url.strip_prefix("mariadb:") {
        Some(rest) => format!("mysql:{rest}"),
        None => url.into(),
    };
    let opts = Opts::from_url(&url)
        .map_err(|why| Exit::Usage.because(format!("bad database URL: {why}")))?;
    let password = opts.pass().map(String::from);
    let tls = opts.ssl_opts().cloned().map(trust_system_authorities);
    let opts = OptsBuilder::from_opts(opts)
        .ssl_opts(tls)
        .pass(password.or_else(|| std::env::var("MYSQL_PWD").ok()))
        // Else the driver moves to whichever local server has the same socket path.
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE))
        .max_allowed_packet(Some(LARGEST_PACKET))
        .init(vec![
            "SET NAMES utf8mb4",
            // The server must neither cut a result short nor hang up while Redis is slow.
            "SET sql_select_limit = 18446744073709551615, net_write_timeout = 86400",
        ]);
    Ok(opts.into())
}

/// Adds the system's authorities, or those in `SSL_CERT_FILE`, to the driver's public ones.
fn trust_system_authorities(tls: SslOpts) -> SslOpts {
    let certificates = rustls_native_certs::load_native_certs().certs.into_iter();
    // The driver would fail on one that it can't parse.
    let usable = certificates.filter(|der| RootCertStore::empty().add(der.clone()).is_ok());
    tls.with_root_certs(usable.map(|der| der.to_vec().into()).collect())
}

pub async fn connect(opts: &Opts) -> anyhow::Result<Conn> {
    let attempt = tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(opts.clone())).await;
    let outcome = match attempt {
        Ok(outcome) => outcome.map_err(classify_error),
        Err(_) => Err(Exit::Unavailable.because("timed out")),
    };
    let address = format!("{}:{}", opts.ip_or_hostname(), opts.tcp_port());
    outcome.map_err(|error| error.context(format!("cannot connect to the database at {address}")))
}

/// Whether the server is set up to replicate from another, whatever its `read_only` says. A user
/// with only the `PROCESS` privilege sees that just while replication runs.
pub async fn is_replicating(connection: &mut Conn) -> anyhow::Result<bool> {
    const SYNTAX_ERROR: u16 = 1064;
    const NO_PRIVILEGE: u16 = 1227;
    const PROBES: [&str; 4] = [
        // MariaDB, MySQL, and MySQL before 8.0.22.
        "SHOW ALL SLAVES STATUS",
        "SHOW REPLICA STATUS",
        "SHOW SLAVE STATUS",
        "SELECT 1 FROM information_schema.processlist WHERE user = 'system user' \
         AND (command LIKE 'Slave%' OR state RLIKE 'source|master|relay log')",
    ];
    for probe in PROBES {
        match connection.query_first::<Row, _>(probe).await {
            Err(Error::Server(error)) if matches!(error.code, SYNTAX_ERROR | NO_PRIVILEGE) => {}
            row => return Ok(row.map_err(classify_error)?.is_some()),
        }
    }
    Ok(false)
}

/// Gives an error its exit status. Transient errors get `Unavailable`.
pub fn classify_error(error: Error) -> anyhow::Error {
    /// Access denied to a database, a login, a table, a column, or for want of a privilege.
    const DENIED: [u16; 6] = [1044, 1045, 1142, 1143, 1227, 1698];
    /// Too many connections, a shutdown, a lock wait, and a killed query or connection.
    const TRANSIENT: [u16; 8] = [1040, 1053, 1203, 1205, 1226, 1317, 1927, 4031];
    match error {
        Error::Server(error) => {
            let exit = match error.code {
                code if DENIED.contains(&code) => Exit::Denied,
                code if TRANSIENT.contains(&code) || error.state == "08S01" => Exit::Unavailable,
                _ => Exit::Failed,
            };
            exit.because(format!("the database says: {}", error.message))
        }
        Error::Io(error) => Exit::Unavailable.because(format!("database: {error}")),
        Error::Driver(mysql_async::DriverError::ConnectionClosed) => {
            Exit::Unavailable.because("the database closed the connection")
        }
        other => Exit::Failed.because(format!("database: {other}")),
    }
}
