//! What this node knows of its cluster.

use std::ffi::{CStr, CString};
use std::ptr;

use redis_module::raw;

use super::OK;
use super::context::Context;
use super::server_info::Section;
use super::string::c_string;
use crate::node::handover::NodeId;

/// Our one type of message on the cluster bus: node records.
pub const MESSAGE_TYPE: u8 = 1;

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

pub fn broadcast(server: &Context, message: &[u8]) {
    // SAFETY: the context is valid, a null target means every node, and the server copies the message.
    unsafe {
        api!(RedisModule_SendClusterMessage(
            server.raw(),
            ptr::null(),
            MESSAGE_TYPE,
            message.as_ptr().cast(),
            message.len() as u32
        ))
    };
}
