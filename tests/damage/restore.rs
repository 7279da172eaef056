//! `RESTORE` of damaged payloads.

use fastrand::Rng;
use testkit::{Call, Client, Server, Specimen, cmd};

use crate::payload::Payload;
use crate::target::{Target, Words, fuzz};

/// What the server itself can do to any key. `@` is the key.
const GENERIC: [&str; 5] = [
    "MEMORY USAGE @",
    "COPY @ copy REPLACE",
    "DUMP @",
    "DEBUG DIGEST-VALUE @",
    "UNLINK copy",
];

fn payloads(client: &mut Client, specimens: &[Specimen]) -> Vec<Payload> {
    let dump = |specimen: &Specimen| Payload::parse(&client.bytes(["DUMP", &specimen.key]));
    specimens.iter().map(dump).collect()
}

/// Every command that takes a key of this role, in random order, since some replace the object.
fn every_command(key: &str, origin: &Specimen, rng: &mut Rng) -> Vec<Words> {
    let calls = Call::all().filter(|call| call.roles().any(|role| role == origin.role));
    let key_for = |role: &str| if role == origin.role { key } else { role }.to_owned();
    let mut commands: Vec<_> = calls
        .map(|call| call.words(origin.token, key_for))
        .collect();
    commands.extend(GENERIC.map(|line| testkit::split_words(&line.replace('@', key))));
    if origin.role == "filter" {
        let mut enough_to_grow = cmd!["GUARD.ADD", key];
        enough_to_grow.extend((0..150).map(|_| rng.u64(..).to_le_bytes().to_vec()));
        commands.push(enough_to_grow);
    }
    rng.shuffle(&mut commands);
    commands
}

/// Returns how many payloads were accepted.
fn restore_and_use(target: &mut Target, rng: &mut Rng, cases: u64) -> u64 {
    let sound = payloads(&mut target.client, &target.specimens);
    let origins: Vec<_> = (0..cases).map(|_| rng.usize(..sound.len())).collect();
    let key = |case: usize| format!("case:{case}");
    let restore = |(case, &origin): (usize, &usize)| {
        let mut payload = sound[origin].clone();
        for _ in 0..[1, 1, 2, 4][rng.usize(..4)] {
            payload.mutate(rng.choice(&sound).unwrap(), rng);
        }
        cmd!["RESTORE", key(case), 0, payload.seal()]
    };
    let restores: Vec<_> = origins.iter().enumerate().map(restore).collect();
    let replies = target.run_restores(&restores);
    let accepted = (0..replies.len()).filter(|&case| !replies[case].is_error());

    target.tick([0, 0, 70_000, 40 * 86_400_000][rng.usize(..4)]);
    let use_it = |case| every_command(&key(case), &target.specimens[origins[case]], rng);
    let commands: Vec<_> = accepted.clone().flat_map(use_it).collect();
    target.run(&commands);
    accepted.count() as u64
}

#[test]
fn whatever_restore_accepts_survives_every_command() {
    let (mut tried, mut accepted) = (0, 0);
    fuzz(|target, rng, cases| {
        tried += cases;
        accepted += restore_and_use(target, rng, cases);
    });
    println!("{tried} payloads, {accepted} accepted");
    assert!((tried / 10..tried * 9 / 10).contains(&accepted));
}

#[test]
fn a_payload_cut_off_anywhere_is_refused_and_replaces_nothing() {
    const TYPE_AND_ID: usize = 10;
    const TRAILER: usize = 10;
    let server = Server::with("--rdbcompression no");
    let mut client = server.client();
    let specimens = Specimen::create_all(&mut client, "");
    let before = server.digest();
    for (specimen, payload) in specimens.iter().zip(payloads(&mut client, &specimens)) {
        let restore = |bytes: Vec<u8>| cmd!["RESTORE", specimen.key, 0, bytes, "REPLACE"];
        // The server reads on into the trailer, which could pass for the last few bytes.
        let lengths = TYPE_AND_ID..payload.seal().len() - 2 * TRAILER - 1;
        let replies = client.pipeline(lengths.map(|length| restore(payload.seal_first(length))));
        assert!(replies.iter().all(|reply| reply.is_error()), "{specimen:?}");
        client.ok(cmd!["RESTORE", "whole", 0, payload.seal()]);
        client.ok("DEL whole");
    }
    assert_eq!(server.digest(), before);
}
