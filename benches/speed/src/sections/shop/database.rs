//! A relay in front of PostgreSQL, which delays and counts the statements on the shop's table.
//!
//! It reads the client's side of the wire protocol, so every driver is counted alike.

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, thread};

const DELAY: Duration = Duration::from_millis(5);
/// The high half of the code that a client sends to ask for encryption, or to cancel.
const SPECIAL_REQUEST: [u8; 2] = 1234_u16.to_be_bytes();

#[derive(Clone, Copy, Default)]
pub struct Queries {
    pub all: usize,
    /// Those that a cache could save: not a write, nor in a write's transaction.
    pub reads: usize,
}

pub struct SlowDatabase {
    port: u16,
    queries: Arc<Mutex<Queries>>,
}

impl SlowDatabase {
    /// Its listener lasts as long as this process.
    pub fn in_front_of(postgres_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        let relay = Self {
            port: listener.local_addr().expect("it is bound").port(),
            queries: Arc::default(),
        };
        let queries = relay.queries.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let queries = queries.clone();
                thread::spawn(move || serve(client, postgres_port, &queries));
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// The queries since the last call.
    pub fn take_queries(&self) -> Queries {
        mem::take(&mut self.queries.lock().unwrap())
    }
}

fn serve(client: TcpStream, postgres_port: u16, queries: &Mutex<Queries>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, postgres_port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &server, &mut &client);
            client.shutdown(Shutdown::Both)
        });
        let _ = forward(&client, &server, queries);
        server.shutdown(Shutdown::Both)
    })
}

/// Ends with an error once either side closes.
fn forward(client: &TcpStream, server: &TcpStream, queries: &Mutex<Queries>) -> io::Result<()> {
    let (mut from, mut to) = (BufReader::new(client), BufWriter::new(server));
    let (mut session, mut started) = (Session::default(), false);
    loop {
        // A message is its type, its length and its body. Those of the start-up have no type.
        let header = if started { 5 } else { 4 };
        let mut message = vec![0; header];
        from.read_exact(&mut message)?;
        let length = u32::from_be_bytes(*message.last_chunk().expect("it has a length"));
        message.resize(header - 4 + length as usize, 0);
        from.read_exact(&mut message[header..])?;
        if !started {
            started = !message[header..].starts_with(&SPECIAL_REQUEST);
        } else if let Some(statement) = session.executed_by(message[0], &message[header..]) {
            session.count(statement, &mut queries.lock().unwrap());
            if matches!(statement, Statement::Read | Statement::Write) {
                thread::sleep(DELAY);
            }
        }
        to.write_all(&message)?;
        if from.buffer().is_empty() {
            to.flush()?;
        }
    }
}

#[derive(Clone, Copy)]
enum Statement {
    Begin,
    End,
    Read,
    Write,
    /// Not on the table, such as a pool's ping.
    Other,
}

impl Statement {
    fn of(sql: &[u8]) -> Self {
        let sql = String::from_utf8_lossy(sql).to_ascii_lowercase();
        let mut words = sql.split(|c: char| !c.is_alphabetic());
        match words.find(|word| !word.is_empty()).unwrap_or_default() {
            "begin" | "start" => Self::Begin,
            "commit" | "rollback" => Self::End,
            _ if !sql.contains("product") => Self::Other,
            "select" => Self::Read,
            _ => Self::Write,
        }
    }
}

#[derive(Default)]
struct Session {
    prepared: HashMap<Vec<u8>, Statement>,
    portals: HashMap<Vec<u8>, Statement>,
    transaction: Option<Transaction>,
}

#[derive(Default)]
struct Transaction {
    reads: usize,
    has_written: bool,
}

impl Session {
    fn executed_by(&mut self, message_type: u8, body: &[u8]) -> Option<Statement> {
        let mut strings = body.split(|&byte| byte == 0);
        let (first, second) = (strings.next()?, strings.next()?);
        match message_type {
            b'Q' => return Some(Statement::of(first)),
            b'E' => return self.portals.get(first).copied(),
            b'P' => self.prepared.insert(first.into(), Statement::of(second)),
            b'B' => self
                .portals
                .insert(first.into(), *self.prepared.get(second)?),
            _ => None,
        };
        None
    }

    fn count(&mut self, statement: Statement, queries: &mut Queries) {
        queries.all += usize::from(matches!(statement, Statement::Read | Statement::Write));
        match (statement, &mut self.transaction) {
            (Statement::Begin, open) => *open = Some(Transaction::default()),
            (Statement::Read, None) => queries.reads += 1,
            (Statement::Read, Some(open)) => open.reads += 1,
            (Statement::Write, Some(open)) => open.has_written = true,
            (Statement::End, open) => {
                let read_only = open.take().filter(|ended| !ended.has_written);
                queries.reads += read_only.map_or(0, |ended| ended.reads);
            }
            _ => {}
        }
    }
}
