//! Stored forms: they stay readable, and whatever a client passes off as one is harmless.

use super::digest::Digest;
use super::*;

fn grown(layout: Layout) -> Filter {
    let mut filter = filter(layout, 20, 0.001);
    add(&mut filter, &numbers(0..300));
    add(&mut filter, &numbers(0..100));
    filter
}

fn use_every_method(mut filter: Filter) {
    let items = numbers(0..400);
    for _ in 0..2 {
        let cap = filter.bytes() + 100_000;
        let added = filter.add(slices(&items), &mut Cap(cap));
        let taken = &items[..added.taken as usize];
        assert_eq!(count_present(&filter, taken), taken.len());
        assert!((0.0..=1.0).contains(&filter.estimated_error()));
        assert!(filter.items() <= filter.capacity());
        assert!(stored_form(&reloaded(&filter)) == stored_form(&filter));
        remove(&mut filter, &items[..200]);
    }
}

#[test]
fn a_header_with_any_byte_changed_is_refused_or_harmless() {
    for layout in LAYOUTS {
        let header = header(&grown(layout));
        let mut refused = 0;
        for index in 0..header.len() {
            assert!(Filter::decode(&mut Reader::new(&header[..index])).is_err());
            for byte in [0, 1, 2, 8, 0x34, 0x40, 0x7f, 0x80, 0xff, header[index] ^ 1] {
                let mut header = header.clone();
                header[index] = byte;
                match Filter::decode(&mut Reader::new(&header)) {
                    Ok(filter) => use_every_method(filter),
                    Err(Corrupt) => refused += 1,
                }
            }
        }
        assert!(refused > 0);
    }
}

#[test]
fn any_table_contents_are_harmless() {
    let mut rng = fastrand::Rng::with_seed(1);
    for layout in LAYOUTS {
        for mask in [0, 1, 0x80, 0xff] {
            for fixed in [0, 0x55, 0xff] {
                let mut filter = grown(layout);
                let lengths: Vec<_> = filter.tables().map(<[u8]>::len).collect();
                for (table, len) in lengths.into_iter().enumerate() {
                    let bytes: Vec<_> = (0..len).map(|_| rng.u8(..) & mask ^ fixed).collect();
                    filter.write_table(table, 0, &bytes).unwrap();
                }
                use_every_method(filter);
            }
        }
    }
}

#[test]
fn a_write_outside_the_tables_is_refused() {
    for layout in LAYOUTS {
        let mut filter = grown(layout);
        let before = stored_form(&filter);
        let (count, len) = (
            filter.tables().count(),
            filter.tables().next().unwrap().len(),
        );
        for (table, offset) in [(count, 0), (usize::MAX, 0), (0, len - 1), (0, usize::MAX)] {
            assert_eq!(filter.write_table(table, offset, &[1, 1]), Err(Corrupt));
        }
        assert!(stored_form(&filter) == before);
    }
}

/// A replica may run on another machine or release. If sizing or placement changes, it would
/// part from its primary, and a saved filter would deny its items.
#[test]
fn the_same_items_give_the_same_bytes_on_every_machine() {
    let checksums = LAYOUTS
        .map(|layout| Digest::of(&stored_form(&grown(layout)), &Default::default()).bits_hash);
    let pinned = [
        11941417634346339119,
        3739659048931539221,
        14519600042743145797,
    ];
    assert_eq!(checksums, pinned);
}
