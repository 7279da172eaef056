//! Starts from files and promotions: what may have been lost must break no promise.

mod clean;
mod crash;
mod guarantees;
mod promotion;
mod removal;
mod scene;
