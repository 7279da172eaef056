//! Keeps tokens rising through a crash when the clock alone can't.
//!
//! A clock that jumps forward takes the tokens with it, and may be set right again. So while they
//! are ahead of a clock that never jumps, a file holds a floor for the next start.

use std::cell::Cell;
use std::fs;

use super::path_of;
use crate::command::server::Server;
use crate::host::api::context::Context;
use crate::host::api::gil::GilCell;
use crate::model::time::Micros;
use crate::model::token::{self, Token, Tokens};

const SUFFIX: &str = ".cacheguard-tokens";

/// The floor is this far above the last token, so it is rewritten about twice a minute at most.
const HEADROOM: Token = 60_000_000;

/// The wall clock when the monotonic clock stood at zero.
static ORIGIN: GilCell<Cell<Micros>> = GilCell::new(Cell::new(Micros::MAX));
static WRITTEN: GilCell<Cell<Token>> = GilCell::new(Cell::new(0));

pub fn read(server: &Context) -> Option<Token> {
    steady_now(server);
    let floor = fs::read_to_string(path_of(server, SUFFIX)?)
        .ok()?
        .trim()
        .parse()
        .ok();
    floor.filter(|floor| *floor <= *token::STORED.end() / 8 * 7)
}

pub fn update(server: &Context, tokens: &Tokens) {
    if !tokens.is_ahead_of(steady_now(server)) || tokens.last() + HEADROOM / 2 < WRITTEN.get() {
        return;
    }
    WRITTEN.set(tokens.last() + HEADROOM);
    let Some(path) = path_of(server, SUFFIX) else {
        return;
    };
    let draft = path.with_extension("cacheguard-draft");
    let written =
        fs::write(&draft, format!("{}\n", WRITTEN.get())).and_then(|()| fs::rename(&draft, &path));
    if let Err(error) = written {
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
