//! A cache key, with the guard and the tags that belong to it.

use bytes::Bytes;

use crate::{Connection, Guard};

/// A cache key. Strings and bytes convert to one that has no guard and no tags.
#[derive(Clone, Debug)]
pub struct Key {
    name: Bytes,
    guard: Option<(Guard, Bytes)>,
    tags: Vec<String>,
}

/// A [`Key`] as the server knows it: its name and its filter carry the connection's prefix.
pub struct ServerKey {
    pub name: Bytes,
    /// The filter and the item.
    pub guard: Option<(Bytes, Bytes)>,
    /// Not yet prefixed, since a hit doesn't send them.
    pub tags: Vec<String>,
}

impl Key {
    /// A key with no guard and no tags.
    pub fn new(name: impl AsRef<[u8]>) -> Self {
        Self {
            name: Bytes::copy_from_slice(name.as_ref()),
            guard: None,
            tags: Vec::new(),
        }
    }

    /// Names the row in a guard. A read loads nothing for an item that the guard blocks, except
    /// for the few with which the guard checks itself. A write adds the item.
    #[must_use]
    pub fn guard(mut self, guard: &Guard, item: impl AsRef<[u8]>) -> Self {
        self.guard = Some((guard.clone(), Bytes::copy_from_slice(item.as_ref())));
        self
    }

    /// Tags whatever a read stores under this key, "no such row" included.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    pub(super) fn on(self, connection: &Connection) -> ServerKey {
        let name = connection.prefixed(self.name);
        let filter = |(guard, item): (Guard, _)| (guard.filter_for(connection, &name), item);
        ServerKey {
            guard: self.guard.map(filter),
            name,
            tags: self.tags,
        }
    }
}

impl<T: AsRef<[u8]>> From<T> for Key {
    fn from(name: T) -> Self {
        Self::new(name)
    }
}
