//! Receives the signals that are forwarded to the locked command.

use rustix::process::Signal;
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithOrigin};
use tokio::sync::mpsc;

use super::processes;

/// These ask the whole job to end. The others may mean anything, such as "reload".
pub const STOPPING: [Signal; 3] = [Signal::TERM, Signal::INT, Signal::QUIT];
const OTHERS: [Signal; 3] = [Signal::HUP, Signal::USR1, Signal::USR2];

pub struct Received {
    pub signal: Signal,
    /// It came from the keyboard, and so went to the terminal's whole foreground group.
    pub from_keyboard: bool,
}

pub struct Signals(mpsc::Receiver<Received>);

impl Signals {
    /// Also reports `SIGCHLD`. What `nohup` has ignored stays ignored, here and in the command.
    pub fn listen() -> std::io::Result<Self> {
        let wanted = STOPPING.into_iter().chain(OTHERS);
        let wanted = wanted.filter(|&signal| !processes::is_ignored(signal));
        let numbers = wanted.chain([Signal::CHILD]).map(Signal::as_raw);
        let mut origins = SignalsInfo::<WithOrigin>::new(numbers)?;
        let (sender, receiver) = mpsc::channel(1);
        std::thread::spawn(move || {
            origins.forever().try_for_each(|origin| {
                let signal = Signal::from_named_raw(origin.signal).expect("one that we named");
                let from_keyboard =
                    matches!(signal, Signal::INT | Signal::QUIT) && origin.process.is_none();
                sender.blocking_send(Received {
                    signal,
                    from_keyboard,
                })
            })
        });
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Received {
        self.0.recv().await.expect("the thread outlives us")
    }
}
