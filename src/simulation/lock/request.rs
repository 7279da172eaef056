//! What a client asks for, and the command that says it.

use fastrand::Rng;

pub type Ms = u64;

pub const KEYS: usize = 3;
pub const LONGEST_TTL: Ms = 300;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Exclusive,
    Shared,
    Permits(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quarantine {
    Default,
    Off,
    /// For the longest ttl.
    Explicit,
}

#[derive(Clone)]
pub struct Request {
    pub owner: usize,
    /// In rising order. More than one makes it a `LOCK.MACQUIRE`.
    pub keys: Vec<usize>,
    pub mode: Mode,
    pub ttl: Ms,
    pub wait: Ms,
    pub bound: bool,
    pub quarantine: Quarantine,
}

pub fn random_ttl(rng: &mut Rng) -> Ms {
    rng.u64(1..=LONGEST_TTL)
}

impl Request {
    pub fn random(rng: &mut Rng, owner: usize, quarantine: Quarantine) -> Self {
        let mut request = Self {
            owner,
            keys: vec![rng.usize(..KEYS)],
            mode: Mode::Exclusive,
            ttl: random_ttl(rng),
            wait: 0,
            bound: rng.u8(..3) == 0,
            quarantine,
        };
        if rng.u8(..5) == 0 {
            request.keys = (0..KEYS).collect();
        } else if rng.u8(..3) > 0 {
            request.wait = rng.u64(1..500);
        }
        request.reshape(rng);
        request
    }

    /// Picks the mode, or the set of keys, anew.
    pub fn reshape(&mut self, rng: &mut Rng) {
        if self.keys.len() > 1 {
            let left_out = rng.usize(..=KEYS);
            self.keys = (0..KEYS).filter(|&key| key != left_out).collect();
            return;
        }
        // Each key has a usual mode, so that crowds of holders form.
        let modes = [
            Mode::Exclusive,
            Mode::Shared,
            Mode::Permits(2),
            Mode::Permits(3),
        ];
        let is_usual = rng.u8(..4) > 0;
        self.mode = modes[if is_usual {
            self.keys[0]
        } else {
            rng.usize(..modes.len())
        }];
    }

    pub fn line(&self) -> String {
        let Self {
            owner, ttl, wait, ..
        } = self;
        let bound = if self.bound { "BOUND" } else { "" };
        let quarantine = match self.quarantine {
            Quarantine::Default => String::new(),
            Quarantine::Off => "QUARANTINE 0".into(),
            Quarantine::Explicit => format!("QUARANTINE {LONGEST_TTL}"),
        };
        let [key] = self.keys[..] else {
            let keys = Vec::from_iter(self.keys.iter().map(usize::to_string));
            let (count, keys) = (keys.len(), keys.join(" "));
            return format!("LOCK.MACQUIRE {count} {keys} o{owner} {ttl} {bound} {quarantine}");
        };
        let mode = match self.mode {
            Mode::Exclusive => String::new(),
            Mode::Shared => "SHARED".into(),
            Mode::Permits(permits) => format!("PERMITS {permits}"),
        };
        format!("LOCK.ACQUIRE {key} o{owner} {ttl} WAIT {wait} {mode} {bound} {quarantine}")
    }
}
