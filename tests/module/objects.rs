//! What the tests need to know about each stored type, beyond the test kit's specimens.

use testkit::{Client, Reply, Specimen};

pub struct Type {
    /// As in [`Specimen::role`].
    pub role: &'static str,
    pub name: &'static str,
    /// Of the commands that work on it.
    pub family: &'static str,
    pub create: &'static str,
    /// Changes each of its specimens, but for an exhausted sequence.
    change: &'static str,
}

pub const TYPES: [Type; 4] = [
    Type {
        role: "filter",
        name: "cg-filter",
        family: "GUARD",
        create: "GUARD.CREATE KEY",
        change: "GUARD.REBUILD KEY",
    },
    Type {
        role: "entry",
        name: "cg-cached",
        family: "CACHE",
        create: "CACHE.SET KEY v",
        change: "CACHE.BEGINWRITE KEY 600000",
    },
    Type {
        role: "lock",
        name: "cg-locked",
        family: "LOCK",
        create: "LOCK.ACQUIRE KEY me 600000",
        change: "LOCK.RENEW KEY owner 600000",
    },
    Type {
        role: "sequence",
        name: "cg-serial",
        family: "SEQ",
        create: "SEQ.CREATE KEY",
        change: "SEQ.ADVANCE KEY 1000",
    },
];

pub fn type_of(specimen: &Specimen) -> &'static Type {
    TYPES.iter().find(|it| it.role == specimen.role).unwrap()
}

/// The test kit's, and a filter that is stored in several chunks.
pub fn create_all(client: &mut Client) -> Vec<Specimen> {
    let large = Specimen {
        key: "filter:large".into(),
        role: "filter",
        token: 1,
    };
    client.ok("GUARD.CREATE filter:large CAPACITY 2000000");
    client.ok("GUARD.ADD filter:large 1 2 3 4 5 6 7 8 9");
    [Specimen::create_all(client, ""), vec![large]].concat()
}

/// Changes the specimen, or a copy of it, that is under `key`.
pub fn change(client: &mut Client, specimen: &Specimen, key: &str) {
    let reply = client.ok(type_of(specimen).change.replace("KEY", key));
    assert!(reply.int() > 0, "{key}");
}

/// What a client can learn about the specimen, or a copy of it, that is under `key`.
pub fn view(client: &mut Client, specimen: &Specimen, key: &str) -> Vec<Reply> {
    let stored_type = type_of(specimen);
    let content = match specimen.role {
        "filter" => format!("GUARD.MEXISTS {key} 1 2 3 4 5 6 7 8 9 ghost"),
        _ => format!("DUMP {key}"),
    };
    let info = format!("{}.INFO {key}", stored_type.family);
    let view = client.pipeline([format!("TYPE {key}"), format!("PTTL {key}"), info, content]);
    assert_eq!(view[0], stored_type.name, "{key}");
    view
}
