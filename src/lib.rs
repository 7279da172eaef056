//! A Redis module that keeps a database alive behind its cache.
//!
//! Imports point one way, `host -> command -> node -> model`:
//! - [`host`] is the module API: the entry point, the callbacks, and all the `unsafe`;
//! - [`command`] has a folder for each family of commands, and the reactions to server events;
//! - [`node`] is what one server holds beside its keys;
//! - [`model`] is what keys hold: pure state machines and their stored forms.
//!
//! docs/architecture.md follows a hit, a miss and a wake-up through them.

mod command;
#[allow(unsafe_code)]
mod host;
mod model;
mod node;
#[cfg(test)]
mod simulation;
