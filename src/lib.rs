//! A Redis module that keeps a database alive behind its cache.

mod model;
