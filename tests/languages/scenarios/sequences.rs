//! Serial numbers.

use crate::app::App;
use crate::redis::Redis;

scenarios! {
    Library on Single | Cluster: a_sequence_gives_its_numbers_as_they_are,
    Library on Single | Cluster: a_number_past_2_to_the_53_is_exact_or_an_error,
    Library on Single | Cluster: a_missing_sequence_is_an_error,
}

pub fn a_sequence_gives_its_numbers_as_they_are(app: &mut App, redis: &mut Redis) {
    let sequences = [
        ("plain", "", ["1", "2"]),
        ("padded", "WIDTH 3", ["001", "002"]),
        ("named", "PREFIX Nº", ["Nº1", "Nº2"]),
    ];
    for (key, options, numbers) in sequences {
        redis.call(format!("SEQ.CREATE {key} {options}"));
        for number in numbers {
            let call = app.next(key);
            assert_eq!(app.result(call), number);
        }
    }
}

fn a_number_past_2_to_the_53_is_exact_or_an_error(app: &mut App, redis: &mut Redis) {
    for start in [(1 << 53) - 2, i64::MAX - 4] {
        redis.call(format!("SEQ.CREATE {start} START {start}"));
        for number in start..start + 4 {
            let call = app.next(&start.to_string());
            if let Ok(given) = app.outcome(call) {
                assert_eq!(given, number.to_string());
            }
        }
    }
}

fn a_missing_sequence_is_an_error(app: &mut App, redis: &mut Redis) {
    let call = app.next("orders");
    app.error(call);
    assert_eq!(redis.call("EXISTS orders"), 0);
}
