//! Connection settings: addresses, credentials, TLS and timeouts.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use redis::{
    ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo,
    TlsCertificates, io::tcp::TcpSettings,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::url::{self, Address};
use crate::{Error, Result};

/// A deployment's address, credentials and time limits. `Debug` and `Display` show the address only.
#[derive(Clone)]
pub struct Config {
    pub(super) seeds: Vec<Address>,
    /// The primary's name, when the seeds are Sentinels.
    pub(super) service: Option<String>,
    pub(super) database: u32,
    /// The ACL user.
    pub user: Option<String>,
    /// The password of that user, or of the default one.
    pub password: Option<String>,
    /// The ACL user on the Sentinels.
    pub sentinel_user: Option<String>,
    /// The password on the Sentinels.
    pub sentinel_password: Option<String>,
    /// `None` for plain TCP.
    pub tls: Option<Tls>,
    /// The longest wait for a connection or for a reply. 5 s by default.
    pub timeout: Duration,
    /// How long a command is retried through an outage or a failover. 5 s by default.
    pub retry_for: Duration,
}

/// PEM files, named as in `redis-cli`. Without `cacert` the system's authorities are trusted.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The certificate authority to trust.
    pub cacert: Option<PathBuf>,
    /// The client certificate.
    pub cert: Option<PathBuf>,
    /// Its private key, unless that is in the certificate's file.
    pub key: Option<PathBuf>,
    /// Accept a trusted certificate that was issued for another host name, as `redis-cli` does.
    pub any_hostname: bool,
    /// Accept any certificate.
    pub insecure: bool,
}

impl Config {
    /// Reads `redis[s]://[[user:]password@]host[:port][,host[:port]...][/db]`,
    /// `redis[s]+sentinel://[[user:]password@]host[:port][,...]/name[/db]` or `unix:///path`.
    pub fn from_url(url: &str) -> Result<Self> {
        let url = url::parse(url).map_err(|why| Error::Config(format!("bad Redis URL: {why}")))?;
        Ok(Self {
            seeds: url.addresses,
            service: url.service,
            database: url.database,
            user: url.user,
            password: url.password,
            sentinel_user: None,
            sentinel_password: None,
            tls: url.tls.then(Tls::default),
            timeout: Duration::from_secs(5),
            retry_for: Duration::from_secs(5),
        })
    }

    pub(super) fn server_connector(&self) -> Result<Connector> {
        self.connector(&self.user, &self.password, self.database)
    }

    pub(super) fn sentinel_connector(&self) -> Result<Connector> {
        self.connector(&self.sentinel_user, &self.sentinel_password, 0)
    }

    fn connector(
        &self,
        user: &Option<String>,
        password: &Option<String>,
        db: u32,
    ) -> Result<Connector> {
        let mut login = RedisConnectionInfo::default()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name()
            .set_db(db.into());
        if let Some(user) = user {
            // Without a password no login is sent, and commands would run as the default user.
            login = login.set_username(user).set_password("");
        }
        if let Some(password) = password {
            login = login.set_password(password);
        }
        let tls = match &self.tls {
            Some(tls) => Some((tls.clone(), tls.read_files()?)),
            None => None,
        };
        Ok(Connector {
            login,
            tls,
            timeout: self.timeout,
        })
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seeds: Vec<_> = self.seeds.iter().map(Address::to_string).collect();
        f.write_str(&seeds.join(","))?;
        self.service
            .iter()
            .try_for_each(|name| write!(f, "/{name}"))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Config({self})")
    }
}

impl Tls {
    fn read_files(&self) -> Result<TlsCertificates> {
        let client_tls = match (&self.cert, &self.key) {
            (Some(cert), key) => Some(ClientTlsConfig {
                client_cert: certificates(cert)?,
                client_key: read::<PrivateKeyDer>(
                    key.as_ref().unwrap_or(cert),
                    "unencrypted private key",
                )?,
            }),
            (None, Some(_)) => return Err(Error::Config("a TLS key needs its certificate".into())),
            (None, None) => None,
        };
        Ok(TlsCertificates {
            client_tls,
            root_cert: self.cacert.as_deref().map(certificates).transpose()?,
        })
    }
}

/// Reads a PEM file that must hold a `T`. The redis crate would take any file for an empty list.
fn read<T: PemObject>(path: &Path, what: &str) -> Result<Vec<u8>> {
    let fault = |why: String| Error::Config(format!("{}: {why}", path.display()));
    let pem = std::fs::read(path).map_err(|why| fault(why.to_string()))?;
    T::from_pem_slice(&pem).map_err(|_| fault(format!("it holds no {what} in PEM form")))?;
    Ok(pem)
}

fn certificates(path: &Path) -> Result<Vec<u8>> {
    read::<CertificateDer>(path, "certificate")
}

/// The credentials and TLS settings for connecting to any node of one deployment.
pub(super) struct Connector {
    login: RedisConnectionInfo,
    tls: Option<(Tls, TlsCertificates)>,
    pub timeout: Duration,
}

impl Connector {
    pub fn client(&self, address: &Address) -> redis::RedisResult<redis::Client> {
        let info = self
            .transport(address)
            .into_connection_info()?
            .set_tcp_settings(TcpSettings::default().set_nodelay(true))
            .set_redis_settings(self.login.clone());
        let Some((tls, certificates)) = &self.tls else {
            return redis::Client::open(info);
        };
        choose_crypto_provider();
        let client = redis::Client::build_with_tls(info, certificates.clone())?;
        let info = client.get_connection_info().clone();
        let mut transport = info.addr().clone();
        transport.set_danger_accept_invalid_hostnames(tls.any_hostname);
        redis::Client::open(info.set_addr(transport))
    }

    fn transport(&self, address: &Address) -> ConnectionAddr {
        match (address.clone(), &self.tls) {
            (Address::Unix(path), _) => ConnectionAddr::Unix(path),
            (Address::Tcp(host, port), None) => ConnectionAddr::Tcp(host, port),
            (Address::Tcp(host, port), Some((tls, _))) => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: tls.insecure,
                tls_params: None,
            },
        }
    }
}

/// An application that has installed a provider keeps it.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds in seconds anywhere"
)]
/// Installs ring as rustls's provider, unless the application has installed one.
fn choose_crypto_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
