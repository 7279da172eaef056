//! The benchmark's rows. To add some, write a file with a [`Section`] and list it here.

mod billion;
mod cli;
mod commands;
mod core;
mod filters;
mod follow;
mod jobs;
mod library;
mod sdk;
mod setups;
mod shop;
mod sizes;
mod space;
mod stampede;
mod tags;
mod tax;
mod waiting;

use crate::bench::Bench;

pub struct Section {
    /// The start of its rows' names.
    pub name: &'static str,
    pub title: &'static str,
    /// What a reader of the report must know to trust the rows. Markdown.
    pub method: &'static str,
    pub in_quick_run: bool,
    pub run: fn(&mut Bench),
}

pub const SECTIONS: &[Section] = &[
    shop::SECTION,
    setups::APPLICATION,
    core::SECTION,
    tags::SECTION,
    filters::SECTION,
    space::SECTION,
    stampede::SECTION,
    waiting::SECTION,
    billion::SECTION,
    commands::SECTION,
    sizes::VALUES,
    sizes::KEYS,
    sizes::BATCHES,
    setups::RESP3,
    setups::DURABLE,
    setups::LATENCY,
    tax::SECTION,
    library::SECTION,
    sdk::SECTION,
    cli::SECTION,
    follow::SECTION,
];
