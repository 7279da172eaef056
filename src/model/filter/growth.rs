//! Growth. When every layer is full, a larger one with a smaller allowance of error is appended.
//! Each allowance is a share of what the earlier ones left, so their sum stays below `ERROR`.

use super::Plan;

/// Below this capacity a few more bits an item cost little, and growth is likely.
const SMALL: u64 = 100_000;

/// The share of the error for a first layer that isn't small: its owner has sized it.
const RESERVED_SHARE: f64 = 0.8;

/// The share of the remaining error for any other layer.
const GROWTH_SHARE: f64 = 0.15;

/// The false-positive rate that a layer may have when it is full.
pub fn allowance(plan: Plan, layer: usize) -> f64 {
    let share = |layer| match layer {
        0 if plan.capacity >= SMALL => RESERVED_SHARE,
        _ => GROWTH_SHARE,
    };
    (0..layer).fold(plan.error, |left, older| left * (1.0 - share(older))) * share(layer)
}

/// The capacity of the next layer, given that of all layers so far.
pub fn next_capacity(plan: Plan, so_far: u64) -> u64 {
    match so_far {
        0 => plan.capacity,
        1..SMALL => 3 * so_far,
        SMALL.. => so_far,
    }
}
