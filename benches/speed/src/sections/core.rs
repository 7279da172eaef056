//! The hot paths of the cache, locks and sequences.

use testkit::Server;

use super::Section;
use super::jobs::{self, KEYS, LuaLease};
use crate::bench::{Bench, Case};
use crate::row::Target::{Faster, Within};

pub const SECTION: Section = Section {
    name: "core",
    title: "Cache, locks and sequences",
    method: "200,000 keys a side, each with a 100-byte value and a lifetime. The Lua lease keeps \
        the value and the lease in a hash; a hit makes one call and returns the bare value \
        ([the scripts](../benches/speed/src/lua.rs)). The batch's figure is for one key.",
    in_quick_run: true,
    run,
};

fn run(bench: &mut Bench) {
    let server = Server::start();
    let client = &mut server.client();
    let dataset = &jobs::warm_cache(client);
    let lua = LuaLease::load(client);
    lua.store(client, KEYS);

    let case = Case::new("hit-lua").work("cache hit").target(Faster(3.6));
    bench.compare(client, case, jobs::hit(dataset), lua.hit(dataset));

    let case = Case::new("hit-get").work("cache hit").target(Within(1.45));
    bench.compare(client, case, jobs::hit(dataset), jobs::get(dataset));

    let case = Case::new("reload")
        .work("miss, fill, delete")
        .target(Faster(3.2));
    bench.compare(client, case, jobs::reload(dataset), lua.reload(dataset));

    let batch = &dataset.batch(100);
    let case = Case::new("hits")
        .work("100 hits in one command")
        .target(Within(1.4));
    bench.compare(client, case, jobs::hits(batch), jobs::mget(batch));

    let peer = jobs::lua_lock(client, dataset);
    let case = Case::new("lock")
        .work("lock and release")
        .target(Faster(2.1));
    bench.compare(client, case, jobs::lock(dataset), peer);

    let ours = jobs::next_serial(client, dataset);
    let case = Case::new("serial")
        .work("next serial number")
        .target(Within(1.5));
    bench.compare(client, case, ours, jobs::incr(dataset));
}
