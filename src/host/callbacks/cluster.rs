//! Messages from the module on the other nodes of a cluster.

use std::ffi::c_char;
use std::slice;

use redis_module::raw::RedisModuleCtx;

use crate::command::node_sync;
use crate::command::server::Server;
use crate::host::api::cluster::MESSAGE_TYPE;
use crate::host::api::context::Context;
use crate::host::state;
use crate::node::handover::NodeId;

pub fn subscribe(server: &Context) {
    // SAFETY: the context is valid. Outside a cluster it does nothing.
    unsafe {
        api!(RedisModule_RegisterClusterMessageReceiver(
            server.raw(),
            MESSAGE_TYPE,
            Some(on_message)
        ))
    };
}

unsafe extern "C" fn on_message(
    ctx: *mut RedisModuleCtx,
    sender: *const c_char,
    _: u8,
    payload: *const u8,
    len: u32,
) {
    // SAFETY: the server lends the context, the sender's 40-byte id and the payload for this call.
    unsafe {
        let (sender, records) = (
            sender.cast::<NodeId>().read(),
            slice::from_raw_parts(payload, len as usize),
        );
        state::enter(ctx, |ctx| {
            // Our primary replicates its windows key by key. A newer release's records are skipped.
            if ctx.server.cluster_primary() != Some(sender) {
                let _ = node_sync::apply(ctx, records);
            }
        });
    }
}
