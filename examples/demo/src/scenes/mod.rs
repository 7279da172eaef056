//! The scenes. Each plays the same load on both sides.

mod category;
mod flood;
mod hot_key;
mod midnight;
mod race;

use testkit::Server;

use crate::app::Side;
use crate::report::Report;

type Scene = fn(&Server, &[String]) -> Report;

pub const ALL: [Scene; 5] = [
    hot_key::play,
    flood::play,
    race::play,
    midnight::play,
    category::play,
];

/// Plain first. Each side starts with an empty cache.
fn both_sides<T>(server: &Server, play: impl Fn(Side) -> T) -> [T; 2] {
    [Side::Plain, Side::Cacheguard].map(|side| {
        server.client().ok("FLUSHALL");
        play(side)
    })
}
