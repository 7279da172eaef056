//! How much room a filter takes, and when it grows.

use super::*;

const MILLION: u64 = 1_000_000;

fn bits_an_item(mut filter: Filter) -> f64 {
    add(&mut filter, &numbers(0..MILLION));
    8.0 * filter.bytes() as f64 / MILLION as f64
}

#[test]
fn a_million_items_at_one_percent_fit_their_budgets() {
    for (layout, capacity, budget) in [
        (Layout::Blocked, MILLION, 11.0),
        (Layout::Compact, MILLION, 10.2),
        (Layout::Cuckoo, MILLION, 12.0),
        (Layout::Blocked, 10_000, 23.0),
    ] {
        let bits = bits_an_item(filter(layout, capacity, 0.01));
        println!("{layout:?} from {capacity}: {bits:.2} bits an item");
        assert!(bits <= budget, "{layout:?} from {capacity}: {bits}");
    }
}

#[test]
fn compact_is_the_smallest_bloom_layout_at_low_error_rates() {
    for error in [1e-3, 1e-5, 1e-9] {
        let bytes = |layout| filter(layout, 10_000, error).bytes();
        assert!(bytes(Layout::Compact) < bytes(Layout::Blocked), "{error}");
    }
}

#[test]
fn a_filter_takes_its_capacity_before_it_grows() {
    for layout in LAYOUTS {
        for capacity in (1..400).chain([1_000, 10_000, 100_000]) {
            let mut filter = keyed(layout, capacity, 1e-6, capacity.into());
            add(&mut filter, &numbers(0..capacity));
            assert_eq!(
                (filter.layers(), filter.capacity()),
                (1, capacity),
                "{layout:?}"
            );
            add(&mut filter, &numbers(capacity..capacity + 5));
            assert!(filter.layers() > 1, "{layout:?} {capacity}");
        }
    }
}

#[test]
fn a_cuckoo_filter_reuses_the_room_that_deletes_leave() {
    let mut filter = filter(Layout::Cuckoo, 1_000, 1e-4);
    add(&mut filter, &numbers(0..15_000));
    let layers = filter.layers();
    for start in (0..200_000).step_by(500) {
        remove(&mut filter, &numbers(start..start + 500));
        add(&mut filter, &numbers(start + 15_000..start + 15_500));
    }
    assert_eq!(filter.layers(), layers);
}

/// Refuses everything, and notes what was asked.
struct Quote(u64);

impl Memory for Quote {
    fn admit(&mut self, _: u64, total_bytes: u64) -> bool {
        self.0 = total_bytes;
        false
    }

    fn prefetch<T>(_: &T) {}
}

fn quoted_bytes(layout: Layout, capacity: u64, error: f64) -> u64 {
    let mut quote = Quote(0);
    assert!(
        Filter::new(
            Plan {
                layout,
                capacity,
                error
            },
            [0; 16],
            &mut quote
        )
        .is_err()
    );
    quote.0
}

#[test]
fn the_size_is_known_before_anything_is_allocated() {
    for layout in LAYOUTS {
        assert_eq!(
            quoted_bytes(layout, 5_000, 0.01),
            filter(layout, 5_000, 0.01).bytes()
        );
        let billion = quoted_bytes(layout, 1_000 * MILLION, 0.01);
        assert!(
            (1_200 * MILLION..1_400 * MILLION).contains(&billion),
            "{layout:?} {billion}"
        );
        for error in [*ERROR.start(), *ERROR.end()] {
            assert!(quoted_bytes(layout, *CAPACITY.start(), error) < 4096);
            assert!(quoted_bytes(layout, *CAPACITY.end(), error) > CAPACITY.end() / 8);
        }
    }
}

#[test]
fn items_reach_the_far_end_of_a_table_of_more_than_2_to_the_32_bits() {
    for layout in [Layout::Compact, Layout::Cuckoo] {
        let mut filter = filter(layout, 500 * MILLION, 0.01);
        let items = numbers(0..1000);
        add(&mut filter, &items);
        assert_eq!(count_present(&filter, &items), items.len());
        let table = filter.tables().next().unwrap();
        assert!(table[1 << 29..].iter().any(|&byte| byte != 0), "{layout:?}");
    }
}
