//! What operators and other clients do to a server, while timers are due and clients are parked.

mod clients;
mod data;
mod roles;
mod stage;
