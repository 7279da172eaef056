//! Commands with damaged arguments, on objects in every state.

use fastrand::Rng;
use testkit::{Call, Reply, Specimen, cmd};

use crate::payload::{mutate_bytes, odd_number};
use crate::target::{Words, fuzz};

const ODD_WORDS: &str = "0 1 -1 -0 +1 01 0.5 1e-9 1e-400 1e400 0x10 nan inf -inf 100 101 64 65 \
    100000 100001 100000000000 315360000000 315360000001 253402300799 253402300799999 \
    9007199254740991 9223372036854775807 9223372036854775808 18446744073709551615 \
    99999999999999999999999 %s%n%s ../../UTC month year EXAT PX STALE";

fn valid_call(specimens: &[Specimen], rng: &mut Rng) -> Words {
    let call = rng.choice(Call::all().collect::<Vec<_>>()).unwrap();
    let mut pick = |role: &str| {
        let any_type = rng.u8(..20) == 0;
        let fits = |specimen: &&Specimen| any_type || role.starts_with(specimen.role);
        let specimen = rng
            .choice(specimens.iter().filter(fits).collect::<Vec<_>>())
            .unwrap();
        let missing = format!("{role}:{}", rng.u8(..50));
        (
            if rng.u8(..3) == 0 {
                missing
            } else {
                specimen.key.clone()
            },
            specimen.token,
        )
    };
    let picks: Vec<_> = call.roles().map(|role| (role, pick(role))).collect();
    let key_for = |wanted: &str| {
        picks
            .iter()
            .find(|(role, _)| *role == wanted)
            .unwrap()
            .1
            .0
            .clone()
    };
    call.words(picks[0].1.1, key_for)
}

/// One random change to anything but the command's name.
fn mutate(words: &mut Words, donor: &Words, rng: &mut Rng) {
    let numbers = (1..words.len()).filter(|&at| words[at].first().is_some_and(u8::is_ascii_digit));
    let number = rng.choice(numbers.collect::<Vec<_>>());
    let Some(at) = rng.choice(1..words.len()) else {
        return;
    };
    let odd_word = rng
        .choice(ODD_WORDS.split_whitespace().collect::<Vec<_>>())
        .unwrap();
    let gift = &donor[rng.usize(1..donor.len())..];
    match rng.u8(..14) {
        0..=3 => words[number.unwrap_or(at)] = odd_word.into(),
        4..=5 => words[number.unwrap_or(at)] = odd_number(1000, rng).to_string().into(),
        6 => mutate_bytes(&mut words[at], rng),
        7 => words[at] = vec![rng.u8(..); [0, 1024, 1025, 20_000][rng.usize(..4)]],
        8 => _ = words.remove(at),
        9 => words.truncate(at),
        10 => words.insert(at, words[at].clone()),
        11 => words[at] = words[rng.usize(1..words.len())].clone(),
        _ => words.extend(gift.iter().take(2).cloned()),
    }
}

fn damaged_call(specimens: &[Specimen], rng: &mut Rng) -> Vec<Words> {
    let mut words = match rng.u8(..50) {
        0 => cmd!["CACHE.PURGE", "first", "STALE", 1000, "SETTLE", 100],
        1 => cmd!["CACHE.PURGE", "a", "STALE", 0],
        _ => valid_call(specimens, rng),
    };
    for _ in 0..rng.u8(1..=2) {
        mutate(&mut words, &valid_call(specimens, rng), rng);
    }
    // Outside a transaction, a long wait would be no fault.
    if words.iter().any(|word| word.eq_ignore_ascii_case(b"WAIT")) {
        return vec![cmd!["MULTI"], words, cmd!["EXEC"]];
    }
    vec![words]
}

#[test]
fn damaged_arguments_get_an_error_with_a_code_or_a_reply() {
    const CODES: [&str; 9] = [
        "ERR",
        "WRONGTYPE",
        "OOM",
        "NOSEQ",
        "NOFILTER",
        "NOREBUILD",
        "RATELIMIT",
        "TRYAGAIN",
        "EXECABORT",
    ];
    let (mut tried, mut refused) = (0, 0);
    fuzz(|target, rng, cases| {
        for _ in 0..4 {
            let calls = (0..cases / 4).flat_map(|_| damaged_call(&target.specimens, rng));
            let replies = target.run(&calls.collect::<Vec<_>>());
            for error in replies
                .iter()
                .filter(|reply| reply.is_error())
                .map(Reply::error)
            {
                assert!(CODES.contains(&error.split(' ').next().unwrap()), "{error}");
                refused += 1;
            }
            target.tick(rng.i64(-1000..70_000));
        }
        tried += cases;
    });
    println!("{tried} commands, {refused} refused");
    assert!((tried / 10..tried * 9 / 10).contains(&refused));
}
