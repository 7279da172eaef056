//! The stale set: a write is committed and invalidated while a slow reader holds the old row.

use std::slice;
use std::time::Duration;

use testkit::Server;

use super::both_sides;
use crate::app::{App, FIVE_MINUTES};
use crate::crowd::{Answer, Outcome};
use crate::database::{Database, FIRST_PRICE};
use crate::report::Report;

const ROUNDS: usize = 100;
const DELAY: Duration = Duration::from_millis(2);

pub fn play(server: &Server, keys: &[String]) -> Report {
    let [plain, guarded] = both_sides(server, |side| {
        let database = Database::new(keys, DELAY);
        let [mut slow_reader, mut writer, mut later_reader] =
            [(); 3].map(|()| App::connect(server, side, FIVE_MINUTES));
        let round = |(key, new_price): (&String, _)| {
            writer.invalidate(key);
            slow_reader.read(key, || {
                let old_price = database.price(key);
                database.set_prices(slice::from_ref(key), new_price, 0);
                writer.invalidate(key);
                old_price
            });
            Answer::of(&mut later_reader, &database, key, Some(new_price))
        };
        let writes = keys.iter().cycle().zip(FIRST_PRICE + 1..).take(ROUNDS);
        Outcome::of(writes.map(round).collect(), &database)
    });
    Report {
        story: format!(
            "3. {ROUNDS} times, a write overtakes a slow load, and then the row is read again. \
             A query takes {DELAY:?}."
        ),
        promises: Vec::new(),
        plain,
        guarded,
    }
}
