//! The signals that are passed on to the command.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::processes;

/// These ask the whole job to end. The others may mean anything, such as "reload".
pub const STOPPING: [Signal; 3] = [Signal::TERM, Signal::INT, Signal::QUIT];
const OTHERS: [Signal; 3] = [Signal::HUP, Signal::USR1, Signal::USR2];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Also reports `SIGCHLD`. What `nohup` has ignored stays ignored, here and in the command.
    pub fn listen() -> io::Result<Self> {
        let wanted = STOPPING.into_iter().chain(OTHERS);
        let wanted = wanted.filter(|&signal| !processes::we_ignore(signal));
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        wanted
            .chain([Signal::CHILD])
            .map(listen)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut listeners = self.0.iter_mut();
            let arrived = listeners
                .find_map(|(signal, l)| l.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
