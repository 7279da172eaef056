mod damage;
mod error_rate;
mod exact_set;
mod size;

use std::ops::Range;

use super::*;

const LAYOUTS: [Layout; 3] = [Layout::Blocked, Layout::Compact, Layout::Cuckoo];

/// Admits a filter of up to this many bytes.
struct Cap(u64);

const UNLIMITED: u64 = u64::MAX;

impl Memory for Cap {
    fn admit(&mut self, _: u64, total_bytes: u64) -> bool {
        total_bytes <= self.0
    }

    fn prefetch<T>(_: &T) {}
}

fn keyed(layout: Layout, capacity: u64, error: f64, key: u128) -> Filter {
    let plan = Plan {
        layout,
        capacity,
        error,
    };
    Filter::new(plan, key.to_le_bytes(), &mut Cap(UNLIMITED)).unwrap()
}

fn filter(layout: Layout, capacity: u64, error: f64) -> Filter {
    keyed(layout, capacity, error, 1)
}

fn numbers(range: Range<u64>) -> Vec<[u8; 8]> {
    range.map(u64::to_le_bytes).collect()
}

fn slices(items: &[impl AsRef<[u8]>]) -> impl Iterator<Item = &[u8]> {
    items.iter().map(AsRef::as_ref)
}

fn add(filter: &mut Filter, items: &[impl AsRef<[u8]>]) -> Added {
    let added = filter.add(slices(items), &mut Cap(UNLIMITED));
    assert_eq!((added.taken, added.refused), (items.len() as u64, false));
    added
}

fn remove(filter: &mut Filter, items: &[impl AsRef<[u8]>]) -> Option<u64> {
    filter.remove::<Cap>(slices(items))
}

fn count_present(filter: &Filter, items: &[impl AsRef<[u8]>]) -> usize {
    let mut present = 0;
    filter.contains_each::<Cap>(slices(items), |found| present += usize::from(found));
    present
}

fn header(filter: &Filter) -> Vec<u8> {
    let mut out = Writer::default();
    filter.encode(&mut out);
    out.bytes().to_vec()
}

fn stored_form(filter: &Filter) -> Vec<u8> {
    let mut bytes = header(filter);
    filter.tables().for_each(|table| bytes.extend(table));
    bytes
}

/// Saves and loads as the server does: in chunks, leaving out those that are all zero.
fn reloaded(filter: &Filter) -> Filter {
    const CHUNK: usize = 1000;
    let header = header(filter);
    let mut input = Reader::new(&header);
    let mut copy = Filter::decode(&mut input).unwrap();
    input.finish().unwrap();
    for (index, table) in filter.tables().enumerate() {
        for (number, chunk) in table.chunks(CHUNK).enumerate() {
            if chunk.iter().any(|&byte| byte != 0) {
                copy.write_table(index, number * CHUNK, chunk).unwrap();
            }
        }
    }
    copy
}
