//! A network that fails on demand, between a client and a server.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Server;

/// Passes connections on to a server until it is dropped.
pub struct Relay {
    port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    holding: Mutex<bool>,
    released: std::sync::Condvar,
    cut_at_reply: AtomicBool,
    rewrite: Mutex<Option<(&'static str, &'static str)>>,
    closed: AtomicBool,
    target: AtomicU16,
    sockets: Mutex<Vec<TcpStream>>,
}

impl Relay {
    pub fn to(server: &Server) -> Self {
        Self::to_port(server.port())
    }

    pub fn to_port(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        let relay = Self {
            port: listener.local_addr().expect("it is bound").port(),
            state: Arc::default(),
        };
        relay.redirect(target);
        let state = relay.state.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !state.closed.load(SeqCst)) {
                // If the server is down, the client sees its connection close.
                let _ = connect(client, state.target.load(SeqCst), &state);
            }
        });
        relay
    }

    /// New connections go to this port. Open ones stay as they are, as when a DNS name moves.
    pub fn redirect(&self, target: u16) {
        self.state.target.store(target, SeqCst);
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// While set, commands reach the server and nothing comes back.
    pub fn hold_replies(&self, hold: bool) {
        *self.state.holding.lock().unwrap() = hold;
        self.state.released.notify_all();
    }

    /// The next reply is lost, and its connection closes.
    pub fn lose_next_reply(&self) {
        self.state.cut_at_reply.store(true, SeqCst);
    }

    /// From now on, replies have `new` wherever the server said `old`, which is as long.
    pub fn rewrite_replies(&self, old: &'static str, new: &'static str) {
        assert_eq!(old.len(), new.len());
        *self.state.rewrite.lock().unwrap() = Some((old, new));
    }

    /// Closes every connection. New ones are accepted.
    pub fn cut(&self) {
        self.state.sockets.lock().unwrap().drain(..).for_each(close);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        self.cut();
        self.hold_replies(false);
        // Wakes the listener.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl State {
    fn lets_reply_pass(&self, reply: &mut [u8]) -> bool {
        if let Some((old, new)) = *self.rewrite.lock().unwrap() {
            for at in 0..reply.len() {
                if reply[at..].starts_with(old.as_bytes()) {
                    reply[at..at + new.len()].copy_from_slice(new.as_bytes());
                }
            }
        }
        drop(
            self.released
                .wait_while(self.holding.lock().unwrap(), |holding| *holding),
        );
        !self.cut_at_reply.swap(false, SeqCst)
    }
}

fn connect(client: TcpStream, target: u16, state: &Arc<State>) -> std::io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    state.sockets.lock().unwrap().push(client.try_clone()?);
    let (from, to, state) = (server.try_clone()?, client.try_clone()?, state.clone());
    thread::spawn(move || pump(from, to, |reply| state.lets_reply_pass(reply)));
    thread::spawn(move || pump(client, server, |_| true));
    Ok(())
}

fn pump(mut from: TcpStream, mut to: TcpStream, may_pass: impl Fn(&mut [u8]) -> bool) {
    let mut buffer = [0; 16_384];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && may_pass(&mut buffer[..length])
        && to.write_all(&buffer[..length]).is_ok()
    {}
    close(to);
}

fn close(socket: TcpStream) {
    // It may be closed already.
    let _ = socket.shutdown(Shutdown::Both);
}
