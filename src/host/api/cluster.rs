//! What this node knows of its cluster.

use std::ffi::{CStr, CString, c_int};
use std::ptr::{self, NonNull};
use std::slice;

use redis_module::raw;

use super::OK;
use super::context::Context;
use super::server_info::Section;
use super::string::c_string;
use crate::node::handover::NodeId;

/// Our types of message on the cluster bus: node records, and a `PurgeMessage`.
pub const RECORDS: u8 = 1;
pub const PURGE: u8 = 2;

pub struct NodeInfo {
    flags: u32,
    /// Zeros for a primary.
    pub primary: NodeId,
    /// As `INFO replication` would list it.
    address: String,
}

impl NodeInfo {
    /// `None` outside a cluster.
    pub fn myself(server: &Context) -> Option<Self> {
        // SAFETY: the id is null outside a cluster, and else 40 bytes that stay.
        Self::of(server, unsafe {
            api!(RedisModule_GetMyClusterID()).cast::<NodeId>().as_ref()
        }?)
    }

    pub fn of(server: &Context, id: &NodeId) -> Option<Self> {
        // Some servers take the id for a C string.
        let id = CString::new(*id).ok()?;
        let (mut ip, mut primary, mut port, mut flags) = ([0u8; 256], [0; 40], 0, 0);
        // SAFETY: the context is valid, and each buffer is as long as the server needs.
        let status = unsafe {
            api!(RedisModule_GetClusterNodeInfo(
                server.raw(),
                id.as_ptr(),
                ip.as_mut_ptr().cast(),
                primary.as_mut_ptr().cast(),
                &mut port,
                &mut flags
            ))
        };
        let ip = CStr::from_bytes_until_nul(&ip).ok()?.to_string_lossy();
        (status == OK).then(|| Self {
            flags: flags as u32,
            primary,
            address: format!("ip={ip},port={port},"),
        })
    }

    pub fn is_replica(&self) -> bool {
        self.flags & raw::REDISMODULE_NODE_SLAVE != 0
    }

    pub fn is_failing(&self) -> bool {
        self.flags & (raw::REDISMODULE_NODE_PFAIL | raw::REDISMODULE_NODE_FAIL) != 0
    }

    /// Whether it has connected to us as a replica. Gossip may take seconds longer to say so.
    pub fn replicates_us(&self, server: &Context) -> bool {
        let replication = Section::read(server, c"replication");
        (0..replication.number(c"connected_slaves").unwrap_or(0)).any(|index| {
            let replica = replication.text(&c_string(&format!("slave{index}")));
            replica.is_some_and(|replica| replica.starts_with(&self.address))
        })
    }
}

/// The reply to `CLUSTER NODES`, since the API doesn't tell which nodes have slots.
pub fn nodes(server: &Context) -> Option<String> {
    // SAFETY: the context is valid, the format takes one C string, and the reply's bytes are copied
    // before it is freed.
    unsafe {
        let reply = api!(RedisModule_Call(
            server.raw(),
            c"CLUSTER".as_ptr(),
            c"cE".as_ptr(),
            c"NODES".as_ptr()
        ));
        let reply = NonNull::new(reply)?.as_ptr();
        let is_text =
            api!(RedisModule_CallReplyType(reply)) == raw::REDISMODULE_REPLY_STRING as c_int;
        let text = is_text.then(|| {
            let mut len = 0;
            let start = api!(RedisModule_CallReplyStringPtr(reply, &mut len));
            String::from_utf8_lossy(slice::from_raw_parts(start.cast(), len)).into_owned()
        });
        api!(RedisModule_FreeCallReply(reply));
        text
    }
}

/// To one node, or to all.
pub fn send(server: &Context, to: Option<&NodeId>, message_type: u8, message: &[u8]) {
    // Some servers take the id for a C string.
    let to = to.map(|id| CString::new(*id).unwrap_or_default());
    // SAFETY: the context is valid, a null target means every node, and the server copies the message.
    unsafe {
        api!(RedisModule_SendClusterMessage(
            server.raw(),
            to.as_deref().map_or(ptr::null(), CStr::as_ptr),
            message_type,
            message.as_ptr().cast(),
            message.len() as u32
        ))
    };
}
