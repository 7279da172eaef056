//! A primary with every kind of waiter parked and every kind of timer set.

use std::thread::sleep;
use std::time::Duration;

use testkit::{Client, Clock, Reply, Server, Trio, cmd, eventually};

/// How far ahead the timers are set. The clock stands still until a test lets them fall due.
const SOON_MS: u64 = 50;
const HOUR_MS: u64 = 3_600_000;

pub struct Stage {
    pub trio: Trio,
    pub admin: Client,
    /// Waits for a lease that is about to lapse.
    pub next_loader: Client,
    /// Waits for a lock that is about to expire.
    pub next_holder: Client,
    /// Waits for the lock of `bound_holder`.
    pub heir: Client,
    /// Waits for a slow load, and is about to give up.
    pub impatient: Client,
    /// Waits for the same load, for as long as it takes.
    pub patient: Client,
    pub slow_lease: i64,
    bound_holder: Option<Client>,
    clock: Clock,
}

impl Stage {
    pub const WAITERS: usize = 5;

    pub fn set() -> Self {
        Self::set_after(|_| {})
    }

    pub fn set_after(prepare: impl FnOnce(&Trio)) -> Self {
        let clock = Clock::running();
        let trio = Trio::from(Server::builder().clock(&clock));
        prepare(&trio);
        clock.stop();

        let (mut admin, mut bound_holder) = (trio.client(), trio.client());
        admin.ok(cmd!["CACHE.LOCKGET", "lapsing", "LEASE", SOON_MS]);
        let slow = admin.read(cmd!["CACHE.LOCKGET", "slow", "LEASE", HOUR_MS]);
        admin.int(cmd!["LOCK.ACQUIRE", "expiring", "first", SOON_MS]);
        admin.int(cmd!["LOCK.ACQUIRE", "abandoned", "first", SOON_MS]);
        bound_holder.int(cmd!["LOCK.ACQUIRE", "bound", "first", HOUR_MS, "BOUND"]);
        let park = |line: &str, wait_ms| {
            let mut client = trio.client();
            client.send(format!("{line} WAIT {wait_ms}"));
            client
        };
        let mut stage = Self {
            next_loader: park("CACHE.LOCKGET lapsing LEASE 600000", HOUR_MS),
            next_holder: park("LOCK.ACQUIRE expiring second 600000", HOUR_MS),
            heir: park("LOCK.ACQUIRE bound second 600000", HOUR_MS),
            impatient: park("CACHE.LOCKGET slow", SOON_MS),
            patient: park("CACHE.LOCKGET slow", HOUR_MS),
            slow_lease: slow.token(),
            bound_holder: Some(bound_holder),
            admin,
            trio,
            clock,
        };
        stage.admin.await_blocked(Self::WAITERS);
        stage
    }

    /// Lets every short deadline pass, and closes the `BOUND` holder's connection.
    pub fn let_timers_fall_due(&mut self) {
        self.clock.run();
        self.bound_holder = None;
        // Mostly nothing is supposed to happen, so there is no condition to wait for.
        sleep(Duration::from_millis(5 * SOON_MS));
    }

    pub fn waiters(&mut self) -> [&mut Client; Self::WAITERS] {
        [
            &mut self.next_loader,
            &mut self.patient,
            &mut self.impatient,
            &mut self.next_holder,
            &mut self.heir,
        ]
    }

    /// Every waiter gets what it would have got undisturbed.
    #[track_caller]
    pub fn assert_plays_out(&mut self) {
        let lease = self.next_loader.receive().read().token();
        assert_eq!(self.admin.int(cmd!["CACHE.FILL", "lapsing", lease, "v"]), 1);
        for (key, waiter) in [
            ("expiring", &mut self.next_holder),
            ("bound", &mut self.heir),
        ] {
            assert_eq!(
                waiter.receive(),
                self.admin.map(["LOCK.INFO", key])["token"]
            );
            assert_eq!(waiter.int(["LOCK.RELEASE", key, "second"]), 1);
        }
        assert_eq!(self.impatient.receive().read().status, "busy");
        assert!(!self.patient.has_reply());
        assert_eq!(
            self.admin
                .int(cmd!["CACHE.FILL", "slow", self.slow_lease, "v"]),
            1
        );
        assert_eq!(self.patient.receive().read().pair(), ("hit", Some("v")));
        eventually("the abandoned lock is gone", || {
            self.admin.int("EXISTS abandoned") == 0
        });
        self.assert_nothing_is_left();
        self.trio.assert_same_digest();
    }

    /// Every waiter is told to ask again, and none is granted anything.
    #[track_caller]
    pub fn assert_all_are_sent_away(&mut self) {
        for waiter in self.waiters() {
            assert_is_sent_away(&waiter.receive());
            // No second reply follows. On a demotion, the server closes the connection.
            assert!(
                waiter
                    .try_call("PING")
                    .ok()
                    .is_none_or(|reply| reply == "PONG")
            );
        }
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&mut self) {
        self.admin.await_blocked(0);
        for gauge in ["waiters", "queues", "bound_locks"] {
            eventually(&format!("no {gauge} are left"), || {
                let info = self.admin.info("cacheguard");
                info.int(&format!("cacheguard_{gauge}")) == 0
            });
        }
    }
}

#[track_caller]
pub fn assert_is_sent_away(reply: &Reply) {
    match reply {
        Reply::Error(error) => {
            let code = error.split(' ').next().unwrap();
            assert!(["TRYAGAIN", "UNBLOCKED"].contains(&code), "{error}");
        }
        read => assert_eq!(read.read().status, "busy"),
    }
}
