//! Starts real servers on loopback for the tests, the benchmark and the demo.
