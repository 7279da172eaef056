//! The `CACHE` commands, as a client of a real server sees them.

mod budget;
mod counters;
mod database;
mod hits;
mod invalidation;
mod leases;
mod leftovers;
mod lifetimes;
mod memory;
mod purges;
mod reads;
mod refresh;
mod stampede;
mod tags;
mod timeline;
mod tracking;
mod versions;
mod waiting;
mod write_marks;
