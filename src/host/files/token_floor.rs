//! Keeps tokens rising through a crash when the clock alone can't.
//!
//! A clock that jumps forward takes the tokens with it, and may be set right again. So while they
//! are ahead of a clock that never jumps, a file holds a floor for the next start.
//!
//! The file is there, with a floor of zero, from the first token on. It tells a start from files
//! which hold none of our keys that a lock may have been lost all the same.

use std::cell::Cell;
use std::fs;

use super::{path_of, replace};
use crate::command::server::Server;
use crate::host::api::context::Context;
use crate::host::api::gil::GilCell;
use crate::model::time::Micros;
use crate::model::token::{self, Token, Tokens};

use crate::host::value::recoveries;

const SUFFIX: &str = ".cacheguard-tokens";

/// The floor is this far above the last token, so it is rewritten about twice a minute at most.
const HEADROOM: Token = 60_000_000;

/// The wall clock when the monotonic clock stood at zero.
static ORIGIN: GilCell<Cell<Micros>> = GilCell::new(Cell::new(Micros::MAX));
/// What the file holds.
static FLOOR: GilCell<Cell<Option<Token>>> = GilCell::new(Cell::new(None));

/// Whether this server has ever issued or seen a token, in this run or an earlier one.
pub fn exists() -> bool {
    FLOOR.get().is_some()
}

pub fn read(server: &Context) -> Option<Token> {
    steady_now(server);
    let floor = fs::read_to_string(path_of(SUFFIX)?)
        .ok()?
        .trim()
        .parse()
        .ok();
    // A damaged file must leave room for new tokens.
    FLOOR.set(floor.filter(|floor| *floor <= token::STORED.end() / 8 * 7));
    FLOOR.get()
}

pub fn update(server: &Context, tokens: &Tokens) {
    let is_ahead = tokens.is_ahead_of(steady_now(server));
    let floor = match FLOOR.get() {
        old if is_ahead && old < Some(tokens.last() + HEADROOM / 2) => tokens.last() + HEADROOM,
        None if tokens.last() > 0 && recoveries::has_held_values() => 0,
        _ => return,
    };
    FLOOR.set(Some(floor));
    let Some(path) = path_of(SUFFIX) else {
        return;
    };
    if let Err(error) = replace(&path, format!("{floor}\n").as_bytes()) {
        server.warn(&format!(
            "can't write {path:?}, so tokens may be lower after a crash: {error}"
        ));
    }
}

/// The wall clock without its forward jumps.
fn steady_now(server: &Context) -> Micros {
    let elapsed = server.monotonic().as_micros() as Micros;
    ORIGIN.set(ORIGIN.get().min(server.now_us().saturating_sub(elapsed)));
    ORIGIN.get() + elapsed
}
