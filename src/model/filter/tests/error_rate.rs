//! Measured false-positive rates.

use std::sync::LazyLock;

use bloomfilter::Bloom;

use super::digest::remix;
use super::layer::Layer;
use super::*;

const ERRORS: [f64; 6] = [0.5, 0.1, 0.01, 1e-3, 1e-4, 1e-5];

/// Gives a different item for each index.
type Source = fn(u64) -> String;

fn integer(index: u64) -> String {
    index.to_string()
}

fn uuid(index: u64) -> String {
    let hex = format!("{:016x}{:016x}", remix(index), remix(!index));
    format!(
        "{}-{}-4{}-a{}-{}",
        &hex[..8],
        &hex[8..12],
        &hex[12..15],
        &hex[15..18],
        &hex[18..30]
    )
}

/// Every word of the dictionary, then pairs of them.
fn word(index: u64) -> String {
    static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let text = std::fs::read_to_string("/usr/share/dict/american-english-huge");
        text.expect("the word list of Debian's wamerican-huge")
            .lines()
            .map(Into::into)
            .collect()
    });
    let word = &WORDS[index as usize % WORDS.len()];
    match index as usize / WORDS.len() {
        0 => word.clone(),
        round => format!("{} {word}", WORDS[round]),
    }
}

/// Whether a count is further above its expectation than chance allows.
fn exceeds(count: f64, expected: f64) -> bool {
    count > expected + 4.0 * expected.sqrt() + 1.0
}

/// Fills filters to 1, 10 and 100 times `capacity`, and asks each about enough strangers to
/// expect `mistakes` at the rate it promises.
fn check_rates(source: Source, capacity: usize, mistakes: f64) {
    let asked = |error: f64| (mistakes / error) as usize;
    let items: Vec<_> = (0..100 * capacity + asked(1e-5))
        .map(|index| source(index as u64))
        .collect();
    let (members, strangers) = items.split_at(100 * capacity);
    for (layout, error) in LAYOUTS
        .into_iter()
        .flat_map(|layout| ERRORS.map(|error| (layout, error)))
    {
        let mut filter = filter(layout, capacity as u64, error);
        let strangers = &strangers[..asked(error).max(50_000)];
        for (from, to) in [(0, 1), (1, 10), (10, 100)] {
            add(&mut filter, &members[from * capacity..to * capacity]);
            let wrong = count_present(&filter, strangers) as f64;
            let (rate, estimate) = (wrong / strangers.len() as f64, filter.estimated_error());
            let report =
                format!("{layout:?} {error} at {to}x: {rate:.3e}, estimated {estimate:.3e}");
            println!("{report}");
            assert!(!exceeds(wrong, error * strangers.len() as f64), "{report}");
            assert!(estimate <= error, "{report}");
        }
        assert_eq!(count_present(&filter, members), members.len());
    }
}

#[test]
fn the_rate_holds_on_sequential_integers() {
    check_rates(integer, 1_000, 10.0);
}

#[test]
fn the_rate_holds_on_uuids() {
    check_rates(uuid, 1_000, 10.0);
}

#[test]
fn the_rate_holds_on_words() {
    check_rates(word, 1_000, 10.0);
}

#[test]
#[ignore = "takes minutes even with --release"]
fn the_rate_holds_in_large_samples() {
    for source in [integer, uuid, word] {
        check_rates(source, 100_000, 200.0);
    }
}

/// A first layer that was reserved spends most of the error, so wrong sizing shows here first.
#[test]
fn a_reserved_filter_makes_the_mistakes_it_estimates() {
    let items = numbers(0..2_100_000);
    let (members, strangers) = items.split_at(100_000);
    for layout in LAYOUTS {
        for error in [0.1, 0.01, 1e-3, 1e-4] {
            let mut filter = filter(layout, members.len() as u64, error);
            add(&mut filter, members);
            let strangers = &strangers[..(200.0 / error).max(1e5) as usize];
            let wrong = count_present(&filter, strangers) as f64;
            let estimated = filter.estimated_error() * strangers.len() as f64;
            let report = format!("{layout:?} {error}: {wrong} wrong, {estimated:.0} estimated");
            assert!(
                !exceeds(wrong, 1.05 * estimated) && !exceeds(estimated, 1.05 * wrong),
                "{report}"
            );
            assert!(!exceeds(wrong, error * strangers.len() as f64), "{report}");
        }
    }
}

fn check_sizing<L: Layer>() {
    for step in 0..200 {
        let error = 0.4 * 0.87f64.powi(step);
        for capacity in [1, 30, 5_000] {
            let layer = L::empty(L::size_for(capacity, error, &[]), &[]).unwrap();
            assert!(
                layer.error(capacity) <= error,
                "{capacity} items at {error}"
            );
        }
    }
}

/// Late layers of a strict filter get allowances far too small to measure.
#[test]
fn a_full_layer_is_within_any_allowance() {
    check_sizing::<Blocked>();
    check_sizing::<Compact>();
    check_sizing::<Cuckoo>();
}

/// The price of one cache line: the blocked layout needs a few more bits for the same rate.
#[test]
fn the_blocked_layout_matches_the_classic_one_for_a_little_more_room() {
    let items = numbers(0..1_200_000);
    let (members, strangers) = items.split_at(200_000);
    for (error, more_room) in [(0.1, 1.22), (0.01, 1.11), (1e-3, 1.13), (1e-4, 1.19)] {
        let seed = std::array::from_fn(|index| index as u8);
        let mut classic = Bloom::new_for_fp_rate_with_seed(members.len(), error, &seed).unwrap();
        members.iter().for_each(|item| classic.set(item));
        let classic_wrong = strangers.iter().filter(|item| classic.check(item)).count();

        let mut blocked = filter(Layout::Blocked, members.len() as u64, error);
        add(&mut blocked, members);
        assert!(
            !exceeds(
                count_present(&blocked, strangers) as f64,
                classic_wrong as f64
            ),
            "{error}"
        );
        let room = blocked.bytes() as f64 / classic.as_slice().len() as f64;
        assert!(room <= more_room, "{error}: {room}");
    }
}
