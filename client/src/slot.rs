//! Cluster hash slots, and the names of a guard's slot shards.

use std::sync::LazyLock;

use crate::{Error, Result};

/// How many hash slots a cluster has.
pub const COUNT: u16 = 16_384;

/// The slot of a key, honouring its `{hash tag}`.
pub fn of(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % COUNT
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let tag = &rest[..rest.iter().position(|&byte| byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

/// For each slot, the smallest decimal number that hashes to it.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    const ENOUGH_FOR_EVERY_SLOT: u32 = 110_000;
    let mut tags = vec![0; COUNT.into()];
    for number in (0..ENOUGH_FOR_EVERY_SLOT).rev() {
        tags[usize::from(of(number.to_string().as_bytes()))] = number;
    }
    tags
});

/// The names of a guard that is sharded by slot: `<filter>{<n>}`.
#[derive(Clone, Debug)]
pub struct Shards {
    filter: Vec<u8>,
}

impl Shards {
    /// Refuses a name with a `{`, which would decide the slot in place of the shard's own tag.
    pub fn new(filter: impl AsRef<[u8]>) -> Result<Self> {
        let filter = filter.as_ref().to_vec();
        if filter.contains(&b'{') {
            return Err(Error::Config(format!(
                "the name of a sharded guard cannot contain '{{': {}",
                filter.escape_ascii()
            )));
        }
        Ok(Self { filter })
    }

    /// The shard that guards a cache key.
    pub fn for_key(&self, key: &[u8]) -> Vec<u8> {
        self.in_slot(of(key))
    }

    /// The shard in a slot, which must be below [`COUNT`].
    pub fn in_slot(&self, slot: u16) -> Vec<u8> {
        let tag = format!("{{{}}}", TAGS[usize::from(slot)]);
        [&self.filter, tag.as_bytes()].concat()
    }

    /// The sharded guard that a key is a shard of, if it is named like one.
    pub fn filter_of(shard: &[u8]) -> Option<&[u8]> {
        let filter = &shard[..shard.iter().position(|&byte| byte == b'{')?];
        (Self::new(filter).ok()?.for_key(shard) == shard).then_some(filter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(of(b"123456789"), 0x31C3);
        assert_eq!(of(b"{user1000}.following"), of(b"user1000"));
        assert_eq!(of(b"foo{{bar}}zap"), of(b"{bar"));
        assert_ne!(of(b"foo{}{bar}"), of(b"bar"));
    }

    #[test]
    fn every_slot_has_a_shard_that_hashes_to_it() {
        let shards = Shards::new("users").unwrap();
        for slot in 0..COUNT {
            let shard = shards.in_slot(slot);
            assert_eq!(of(&shard), slot);
            assert_eq!(Shards::filter_of(&shard), Some(&b"users"[..]));
        }
        assert_eq!(shards.in_slot(0), b"users{3560}");
    }

    #[test]
    fn a_tag_of_the_users_own_is_no_shard() {
        assert!(Shards::new("{eu}users").is_err());
        assert_eq!(Shards::filter_of(b"users{eu}"), None);
    }
}
