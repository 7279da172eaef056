//! Breakdown: a key that everybody reads expires.

use std::time::Duration;

use testkit::{Server, cmd, eventually};

use super::both_sides;
use crate::app::{App, Expiry, FIVE_MINUTES, cache_key};
use crate::crowd::read_all;
use crate::database::{Database, FIRST_PRICE};
use crate::report::Report;

const READERS: usize = 500;
const DELAY: Duration = Duration::from_millis(50);
const BRIEFLY: Expiry = Expiry::AfterMs(20);

pub fn play(server: &Server, keys: &[String]) -> Report {
    let database = Database::new(keys, DELAY);
    let hot = &keys[0];
    let [plain, guarded] = both_sides(server, |side| {
        App::connect(server, side, BRIEFLY).read(hot, || Some(FIRST_PRICE));
        let mut redis = server.client();
        eventually("the key expires", || {
            redis.int(cmd!["EXISTS", cache_key(hot)]) == 0
        });
        let connect = || App::connect(server, side, FIVE_MINUTES);
        let reads = vec![hot.clone(); READERS];
        read_all(READERS, connect, &database, &reads, Some(FIRST_PRICE))
    });
    Report {
        story: format!("1. A hot key expires under {READERS} readers. A query takes {DELAY:?}."),
        promises: vec![("one query serves all".into(), guarded.queries == 1)],
        plain,
        guarded,
    }
}
