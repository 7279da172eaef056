//! Daily order numbers.

use testkit::{Client, Postgres, Reply, Server, eventually_some};

use crate::page::{Database, at_once, bind, steps};

fn recipe() -> [&'static str; 4] {
    steps("Daily order numbers")
}

fn open_shop() -> Postgres {
    let database = Postgres::start();
    database.sql(recipe()[0]);
    database
}

fn draw(redis: &mut Client, database: &mut Database) -> String {
    let [_, next, highest, seed] = recipe();
    eventually_some("a number is issued", || match redis.call(next) {
        Reply::Error(error) if error.starts_with("NOSEQ ") => {
            let floor = database.number(highest).expect("a floor");
            let replies = redis.pipeline(bind(seed, &[("floor", &floor)]).lines());
            assert!(replies[3].ints()[1] >= floor);
            None
        }
        Reply::Error(error) if error.starts_with("RATELIMIT ") => None,
        number => Some(number.text()),
    })
}

/// The primary key fails this on a repeat.
fn store(database: &mut Database, number: &str) {
    database.number(&format!("INSERT INTO orders VALUES ('{number}')"));
}

#[test]
fn no_number_repeats_through_a_flush_and_a_crash() {
    let (mut server, shop) = (Server::start(), open_shop());
    let take_orders = |server: &Server| {
        at_once(server.clients(10), |mut redis| {
            let mut database = Database::connect(&shop);
            for _ in 0..20 {
                let number = draw(&mut redis, &mut database);
                assert_eq!(number.len(), "ORD2027010200000123".len());
                store(&mut database, &number);
            }
        });
    };
    take_orders(&server);

    let mut database = Database::connect(&shop);
    let uncommitted = draw(&mut server.client(), &mut database);
    server.client().ok("FLUSHALL");
    take_orders(&server);
    store(&mut database, &uncommitted);

    server.client().ok("SAVE");
    take_orders(&server);
    server.restart();
    take_orders(&server);
    assert_eq!(database.number("SELECT count(*) FROM orders"), Some(801));
}

#[test]
fn the_floor_comes_from_todays_orders_alone() {
    let (server, shop) = (Server::start(), open_shop());
    let (mut redis, mut database) = (server.client(), Database::connect(&shop));
    let first = draw(&mut redis, &mut database);
    let (prefix_and_day, _) = first.split_at("ORD20270102".len());
    store(&mut database, &format!("{prefix_and_day}00054321"));
    store(&mut database, "ORD2001010199999999");
    assert_eq!(database.number(recipe()[2]), Some(55_321));
}
