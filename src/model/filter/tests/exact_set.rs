//! Random histories, compared with an exact multiset.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Debug, Clone)]
enum Step {
    Add(Vec<[u8; 2]>),
    /// Undoes this many of the adds that stand, chosen by the seed.
    Remove(usize, u64),
    Reload,
}

/// Few enough different items that repeats are common.
fn items() -> impl Strategy<Value = Vec<[u8; 2]>> {
    prop::collection::vec((0..6000u16).prop_map(u16::to_le_bytes), 0..600)
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        4 => items().prop_map(Step::Add),
        2 => (0..600usize, any::<u64>()).prop_map(|(count, seed)| Step::Remove(count, seed)),
        1 => Just(Step::Reload),
    ];
    prop::collection::vec(step, 1..20)
}

/// High error rates make the collisions that deletes must survive.
fn plans() -> impl Strategy<Value = (Layout, u64, f64, u128)> {
    let errors = select(&[0.5, 0.1, 0.01, 1e-4, 1e-9][..]);
    (select(&LAYOUTS[..]), 1..300u64, errors, any::<u128>())
}

fn take_some<T>(from: &mut Vec<T>, count: usize, seed: u64) -> Vec<T> {
    fastrand::Rng::with_seed(seed).shuffle(from);
    from.split_off(from.len().saturating_sub(count))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The twin gets the same items one at a time, and is never reloaded.
    #[test]
    fn nothing_added_is_denied_and_only_the_items_decide_the_bytes(
        (layout, capacity, error, key) in plans(),
        steps in steps(),
    ) {
        let [mut filter, mut twin] = [(); 2].map(|()| keyed(layout, capacity, error, key));
        let mut held = Vec::new();
        for step in steps {
            match step {
                Step::Add(items) => {
                    let before = stored_form(&filter);
                    let added = add(&mut filter, &items);
                    prop_assert_eq!(added.changed, stored_form(&filter) != before);
                    let new: u64 = items.iter().map(|item| add(&mut twin, &[item]).new).sum();
                    prop_assert_eq!(added.new, new);
                    held.extend(items);
                }
                Step::Remove(count, seed) if layout == Layout::Cuckoo => {
                    let items = take_some(&mut held, count, seed);
                    prop_assert_eq!(remove(&mut filter, &items), Some(items.len() as u64));
                    for item in items {
                        remove(&mut twin, &[item]);
                    }
                }
                Step::Remove(..) => prop_assert_eq!(remove(&mut filter, &held), None),
                Step::Reload => filter = reloaded(&filter),
            }
            prop_assert_eq!(count_present(&filter, &held), held.len());
            prop_assert!(held.iter().all(|item| twin.contains(item)));
            prop_assert!(stored_form(&filter) == stored_form(&twin));
            prop_assert_eq!(filter.bytes(), twin.bytes());
            prop_assert!(filter.estimated_error() <= error);
        }
    }

    #[test]
    fn a_refused_add_leaves_what_its_taken_items_would(
        (layout, capacity, error, key) in plans(),
        spare_bytes in 0..4000u64,
        repeats in items(),
    ) {
        let [mut filter, mut twin] = [(); 2].map(|()| keyed(layout, capacity, error, key));
        let cap = filter.bytes() + spare_bytes;
        let items: Vec<_> = repeats.into_iter().chain((0..=u16::MAX).map(u16::to_le_bytes)).collect();
        let added = filter.add(slices(&items), &mut Cap(cap));
        prop_assert!(added.refused && filter.bytes() <= cap);
        prop_assert_eq!(add(&mut twin, &items[..added.taken as usize]).new, added.new);
        prop_assert!(stored_form(&filter) == stored_form(&twin));
    }
}

#[test]
fn deleting_from_a_grown_cuckoo_filter_loses_no_other_item() {
    for (capacity, error) in [(1, 0.5), (100, 0.5), (777, 0.1), (10_000, 1e-4)] {
        let mut filter = filter(Layout::Cuckoo, capacity, error);
        let mut held = numbers(0..200_000);
        add(&mut filter, &held);
        assert!(filter.layers() > 2);
        while !held.is_empty() {
            let items = take_some(&mut held, 50_000, capacity);
            assert_eq!(remove(&mut filter, &items), Some(50_000));
            assert_eq!(count_present(&filter, &held), held.len());
        }
        assert_eq!(filter.items(), 0);
        assert!(filter.tables().flatten().all(|&byte| byte == 0));
    }
}

#[test]
fn a_full_cuckoo_filter_takes_every_item_again() {
    let mut filter = filter(Layout::Cuckoo, 100_000, 1e-4);
    let items = numbers(0..100_000);
    add(&mut filter, &items);
    assert_eq!((add(&mut filter, &items).new, filter.layers()), (0, 1));
    filter = reloaded(&filter);
    assert_eq!(remove(&mut filter, &items), Some(100_000));
    assert_eq!(count_present(&filter, &items), items.len());
}

#[test]
fn an_item_added_100_000_times_takes_no_room_and_as_many_deletes() {
    let mut filter = filter(Layout::Cuckoo, 10, 1e-4);
    let bytes = filter.bytes();
    assert_eq!(add(&mut filter, &vec!["item"; 100_000]).new, 1);
    assert_eq!((filter.bytes(), filter.items()), (bytes, 1));
    assert_eq!(remove(&mut filter, &vec!["item"; 99_999]), Some(99_999));
    assert!(filter.contains(b"item"));
    assert_eq!(remove(&mut filter, &["item"; 2]), Some(1));
    assert!(!filter.contains(b"item"));
}
