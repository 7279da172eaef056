//! What a client may not do: reach past its ACL, or speak as a primary.

mod acl;
mod internal;

use testkit::{Reply, Server};

/// The module's commands, in upper case.
fn command_names(server: &Server) -> Vec<String> {
    let names = server
        .client()
        .ok("COMMAND LIST FILTERBY MODULE cacheguard");
    let upper = |name: &Reply| name.text().to_uppercase();
    names.array().iter().map(upper).collect()
}
