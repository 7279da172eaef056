//! Names of keys, owners and budgets.

use smallvec::SmallVec;

/// Bytes that need no allocation of their own while they are short.
pub type Name = SmallVec<[u8; 40]>;
