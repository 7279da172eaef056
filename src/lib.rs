//! A Redis module that keeps a database alive behind its cache.
//!
//! Dependencies point one way:
//! - [`host`] is the only code that knows the server, and holds the module's entry point;
//! - [`command`] parses requests, asks the model, replicates the outcome and replies;
//! - [`model`] is pure state machines and their stored forms.

mod command;
#[allow(unsafe_code)]
mod host;
mod model;
#[cfg(test)]
mod simulation;
