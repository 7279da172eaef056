//! What docs/operations.md tells an operator to do and to expect.

mod first_follower;
mod page;
mod rollout;
