//! The recipes of `docs/recipes.md`, run from the page's own blocks.

mod job;
mod orders;
mod page;
mod stock;
mod submit;
