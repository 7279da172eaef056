//! A connection in PostgreSQL's replication mode, which `tokio-postgres` doesn't offer. It is made
//! of the same parts: that crate's configuration, its TLS, and `postgres-protocol` for logging in.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};

use crate::exit::Exit;
use crate::postgres::{server_error, tls};

const DEFAULT_PORT: u16 = 5432;
const READ_BYTES: usize = 256 << 10;
/// PostgreSQL sends each row in a packet of its own, which takes a third of its time. Once our
/// buffer is full, its kernel merges them. So a read that shows a bulk of changes, but has caught
/// up with them, is followed by a pause.
const BULK_READ_BYTES: Range<usize> = 4_096..40_000;
const BULK_PAUSE: Duration = Duration::from_millis(20);
const RECEIVE_BUFFER_BYTES: usize = 64 << 10;
/// So small a buffer would hold back a database that takes longer than this to connect to.
const NEARBY: Duration = Duration::from_millis(2);
/// The server hangs up after `wal_sender_timeout` without a status.
const STATUS_EVERY: Duration = Duration::from_millis(500);
/// PostgreSQL counts time from the year 2000.
const EPOCH: Duration = Duration::from_secs(946_684_800);
/// Values come as text, which must not depend on the database's settings.
const SETTINGS: &str = "-c DateStyle=ISO -c bytea_output=hex";

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

pub enum Message {
    /// One message of the output plugin.
    Data(Bytes),
    /// Everything before this position has been sent.
    Keepalive(u64),
    /// An SQLSTATE, and its message.
    Error(String, String),
}

/// A slot's stream of changes.
pub struct Stream {
    input: Input,
    confirmed: Arc<AtomicU64>,
    /// Sends statuses even while nothing is read, as during a sweep. Ends when it is dropped.
    _reporter: JoinSet<io::Result<()>>,
}

struct Input {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    paused_until: Option<Instant>,
}

struct Output(WriteHalf<Box<dyn Socket>>);

impl Stream {
    /// Runs a `START_REPLICATION` on the first of the hosts that takes it.
    pub async fn start(config: &Config, command: &str) -> anyhow::Result<Self> {
        let mut outcome = Err(Exit::Usage.because("`source` names no host"));
        for (at, host) in config.get_hosts().iter().enumerate() {
            let ports = config.get_ports();
            let port = ports.get(at).or(ports.first()).unwrap_or(&DEFAULT_PORT);
            let socket = open_socket(host, *port, config.get_ssl_mode()).await;
            outcome = async { Self::start_on(socket?, config, command).await }.await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn start_on(
        socket: Box<dyn Socket>,
        config: &Config,
        command: &str,
    ) -> anyhow::Result<Self> {
        let (socket, output) = tokio::io::split(socket);
        let buffer = BytesMut::new();
        let (mut input, mut output) = (
            Input {
                socket,
                buffer,
                paused_until: None,
            },
            Output(output),
        );
        log_in(&mut input, &mut output, config).await?;
        input.expect(b'Z').await?;
        output.send(|out| frontend::query(command, out)).await?;
        input.expect(b'W').await?;
        let (confirmed, mut reporter) = (Arc::<AtomicU64>::default(), JoinSet::new());
        reporter.spawn(output.report(confirmed.clone()));
        Ok(Self {
            input,
            confirmed,
            _reporter: reporter,
        })
    }

    /// Cancellation safe.
    pub async fn next(&mut self) -> anyhow::Result<Message> {
        loop {
            let (tag, mut body) = self.input.next().await?;
            return Ok(match (tag, body.first()) {
                // After its kind come two positions and a time.
                (b'd', Some(b'w')) if body.len() > 25 => Message::Data(body.split_off(25)),
                (b'd', Some(b'k')) => Message::Keepalive(body.split_off(1).try_get_u64()?),
                (b'E', _) => Message::Error(error_field(&body, b'C'), error_field(&body, b'M')),
                (b'N' | b'S', _) => continue,
                _ => return Err(Exit::Unavailable.because("the database ended the stream")),
            });
        }
    }

    /// Lets the database discard its log before this position.
    pub fn confirm(&self, lsn: u64) {
        self.confirmed.fetch_max(lsn, Relaxed);
    }
}

async fn open_socket(host: &Host, port: u16, mode: SslMode) -> anyhow::Result<Box<dyn Socket>> {
    let name = match host {
        Host::Tcp(name) => name,
        Host::Unix(directory) => {
            let socket = UnixStream::connect(directory.join(format!(".s.PGSQL.{port}"))).await;
            return Ok(Box::new(socket.map_err(unavailable)?));
        }
    };
    let began = Instant::now();
    let mut socket = (TcpStream::connect((name.as_str(), port)).await).map_err(unavailable)?;
    if began.elapsed() < NEARBY {
        SockRef::from(&socket)
            .set_recv_buffer_size(RECEIVE_BUFFER_BYTES)
            .map_err(unavailable)?;
    }
    if mode == SslMode::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(unavailable)?;
    if socket.read_u8().await.map_err(unavailable)? != b'S' {
        ensure!(mode == SslMode::Prefer, "the database doesn't offer TLS");
        return Ok(Box::new(socket));
    }
    let connector = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut tls()?, name)?;
    Ok(Box::new(
        connector.connect(socket).await.map_err(unavailable)?,
    ))
}

async fn log_in(input: &mut Input, output: &mut Output, config: &Config) -> anyhow::Result<()> {
    let user = config.get_user().context("`source` names no user")?;
    let password = config.get_password().unwrap_or_default();
    let options = format!("{} {SETTINGS}", config.get_options().unwrap_or_default());
    let parameters = [
        ("user", user),
        ("database", config.get_dbname().unwrap_or(user)),
        ("replication", "database"),
        ("client_encoding", "UTF8"),
        ("application_name", "cacheguard"),
        ("options", &options),
    ];
    output
        .send(|out| frontend::startup_message(parameters, out))
        .await?;
    let mut request = input.expect(b'R').await?;
    match request.try_get_u32()? {
        0 => Ok(()),
        3 => {
            output
                .send(|out| frontend::password_message(password, out))
                .await
        }
        5 => {
            let hash = md5_hash(
                user.as_bytes(),
                password,
                request.try_get_u32()?.to_be_bytes(),
            );
            output
                .send(|out| frontend::password_message(hash.as_bytes(), out))
                .await
        }
        10 => {
            let mut scram = sasl::ScramSha256::new(password, sasl::ChannelBinding::unsupported());
            let first = |out: &mut _| {
                frontend::sasl_initial_response(sasl::SCRAM_SHA_256, scram.message(), out)
            };
            output.send(first).await?;
            scram.update(input.expect(b'R').await?.get(4..).unwrap_or_default())?;
            output
                .send(|out| frontend::sasl_response(scram.message(), out))
                .await?;
            Ok(scram.finish(input.expect(b'R').await?.get(4..).unwrap_or_default())?)
        }
        method => bail!("the database asks for login method {method}, which is not supported"),
    }
}

impl Input {
    /// The next message's tag and body. Cancellation safe.
    async fn next(&mut self) -> anyhow::Result<(u8, Bytes)> {
        loop {
            if let Some(&[tag, a, b, c, d]) = self.buffer.first_chunk() {
                // The length counts itself, but not the tag.
                let size = 1 + u32::from_be_bytes([a, b, c, d]).max(4) as usize;
                if self.buffer.len() >= size {
                    let mut message = self.buffer.split_to(size).freeze();
                    message.advance(5);
                    return Ok((tag, message));
                }
            }
            self.buffer.reserve(READ_BYTES);
            if let Some(until) = self.paused_until {
                sleep_until(until).await;
            }
            let bytes = (self.socket.read_buf(&mut self.buffer).await).map_err(unavailable)?;
            if bytes == 0 {
                return Err(Exit::Unavailable.because("the database closed the connection"));
            }
            self.paused_until = BULK_READ_BYTES
                .contains(&bytes)
                .then(|| Instant::now() + BULK_PAUSE);
        }
    }

    /// Skips to the next message with this tag.
    async fn expect(&mut self, wanted: u8) -> anyhow::Result<Bytes> {
        loop {
            match self.next().await? {
                (b'E', body) => {
                    return Err(server_error(
                        &error_field(&body, b'C'),
                        &error_field(&body, b'M'),
                    ));
                }
                (tag, body) if tag == wanted => return Ok(body),
                _ => {}
            }
        }
    }
}

impl Output {
    async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.write(&message).await.map_err(unavailable)
    }

    async fn write(&mut self, message: &[u8]) -> io::Result<()> {
        self.0.write_all(message).await?;
        self.0.flush().await
    }

    /// A failure here also fails the next read.
    async fn report(mut self, confirmed: Arc<AtomicU64>) -> io::Result<()> {
        loop {
            let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH + EPOCH);
            let mut status = vec![b'r'];
            // Written, flushed and applied. While these are behind, the server sends keepalives.
            (0..3).for_each(|_| status.put_u64(confirmed.load(Relaxed)));
            status.put_u64(now.unwrap_or_default().as_micros() as u64);
            status.put_u8(0);
            let mut message = BytesMut::new();
            frontend::CopyData::new(&status[..])?.write(&mut message);
            self.write(&message).await?;
            tokio::time::sleep(STATUS_EVERY).await;
        }
    }
}

fn error_field(body: &[u8], kind: u8) -> String {
    let field = (body.split(|&byte| byte == 0)).find_map(|field| field.strip_prefix(&[kind]));
    String::from_utf8_lossy(field.unwrap_or_default()).into()
}

fn unavailable(error: io::Error) -> anyhow::Error {
    Exit::Unavailable.because(format!("database: {error}"))
}
