//! Messages from the module on the other nodes of a cluster.

use std::ffi::c_char;
use std::slice;

use redis_module::raw::RedisModuleCtx;

use crate::command::cache::cluster_purge;
use crate::command::node_sync;
use crate::command::server::Server;
use crate::host::api::cluster::{PURGE, RECORDS};
use crate::host::api::context::Context;
use crate::host::state;
use crate::node::handover::NodeId;

pub fn subscribe(server: &Context) {
    for message_type in [RECORDS, PURGE] {
        // SAFETY: the context is valid. Outside a cluster it does nothing.
        unsafe {
            api!(RedisModule_RegisterClusterMessageReceiver(
                server.raw(),
                message_type,
                Some(on_message)
            ))
        };
    }
}

unsafe extern "C" fn on_message(
    ctx: *mut RedisModuleCtx,
    sender: *const c_char,
    message_type: u8,
    payload: *const u8,
    len: u32,
) {
    // SAFETY: the server lends the context, the sender's 40-byte id and the payload for this call.
    unsafe {
        let (sender, message) = (
            sender.cast::<NodeId>().read(),
            slice::from_raw_parts(payload, len as usize),
        );
        state::enter(ctx, |ctx| {
            if message_type == PURGE {
                cluster_purge::on_message(ctx, sender, message);
            } else if ctx.server.cluster_primary() != Some(sender) {
                // Our primary replicates its windows key by key. A newer release's records are skipped.
                let _ = node_sync::apply(ctx, message);
            }
        });
    }
}
