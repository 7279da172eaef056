//! TLS, with a private authority and client certificates.

use std::path::PathBuf;
use std::process::Command;

use cacheguard_client::{Connection, Request, Result, Tls};
use testkit::{Port, Server, TempDir, tempdir};

use crate::support::*;

/// Demands a client certificate. Its own is for 127.0.0.1 only.
pub struct TlsServer {
    _server: Server,
    port: Port,
    dir: TempDir,
}

impl TlsServer {
    pub fn start() -> Self {
        let (port, dir) = (Port::reserve(), tempdir().unwrap());
        let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
        issue(&dir, "ca", "");
        issue(&dir, "stranger", "");
        issue(&dir, "client", signed);
        issue(
            &dir,
            "server",
            &format!("{signed} -addext subjectAltName=IP:127.0.0.1"),
        );
        let options = format!(
            "--tls-port {} --tls-ca-cert-file ca.crt --tls-cert-file server.crt --tls-key-file server.key",
            port.number()
        );
        Self {
            _server: Server::builder()
                .files_from(dir.path())
                .args(&options)
                .start(),
            port,
            dir,
        }
    }

    pub fn url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.port.number())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Connects with the right files, but for `change`.
    fn ping(&self, host: &str, change: impl FnOnce(&mut Tls)) -> Result<String> {
        let mut config = patient(&self.url().replace("127.0.0.1", host));
        change(config.tls.insert(Tls {
            cacert: Some(self.file("ca.crt")),
            cert: Some(self.file("client.crt")),
            key: Some(self.file("client.key")),
            ..Tls::default()
        }));
        let ping = Request::keyed("PING", "pong");
        run(async { Connection::with_config(&config).await?.query(&ping).await })
    }
}

fn issue(dir: &TempDir, name: &str, extra: &str) {
    let line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
         -subj /CN={name} -keyout {name}.key -out {name}.crt {extra}"
    );
    let mut openssl = Command::new("openssl");
    let output = openssl
        .args(line.split_whitespace())
        .current_dir(dir)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn both_sides_are_verified_unless_told_otherwise() {
    let server = TlsServer::start();
    let stranger = |tls: &mut Tls| tls.cacert = Some(server.file("stranger.crt"));
    let fault = |outcome: Result<String>| outcome.unwrap_err().to_string();
    assert_eq!(server.ping("127.0.0.1", |_| ()).unwrap(), "pong");

    assert!(fault(server.ping("127.0.0.1", stranger)).contains("UnknownIssuer"));
    assert!(fault(server.ping("localhost", |_| ())).contains("not valid for name"));
    assert!(
        server
            .ping("127.0.0.1", |tls| (tls.cert, tls.key) = (None, None))
            .is_err()
    );

    assert!(
        server
            .ping("localhost", |tls| tls.any_hostname = true)
            .is_ok()
    );
    let ping_stranger = |relax: fn(&mut Tls)| {
        server.ping("localhost", |tls| {
            stranger(tls);
            relax(tls)
        })
    };
    assert!(ping_stranger(|tls| tls.any_hostname = true).is_err());
    assert!(ping_stranger(|tls| tls.insecure = true).is_ok());
}

#[test]
fn an_unusable_file_is_named() {
    let server = TlsServer::start();
    let fault =
        |change: &dyn Fn(&mut Tls)| server.ping("127.0.0.1", change).unwrap_err().to_string();
    assert!(fault(&|tls| tls.cacert = Some(server.file("gone.crt"))).contains("gone.crt"));
    assert!(fault(&|tls| tls.cacert = Some(server.file("ca.key"))).contains("ca.key"));
    assert!(fault(&|tls| tls.key = Some(server.file("ca.crt"))).contains("ca.crt"));
}
