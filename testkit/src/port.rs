//! Loopback ports that stay ours across a server's restart.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::ops::Range;

use rustix::net::{self, AddressFamily, SocketType, sockopt};

/// Below the range that outgoing connections draw from, cluster bus included.
const PORTS: Range<u16> = 10_000..20_000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A free TCP port, whose cluster bus port is free too.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// Holding the UDP port of the same number keeps every other test process off it.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        PORTS
            .map(|_| fastrand::u16(PORTS))
            .find_map(Self::claim)
            .expect("a free loopback port")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    fn claim(number: u16) -> Option<Self> {
        let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        for port in [number, number + CLUSTER_BUS_OFFSET] {
            // It never listens: a child that is forked meanwhile would pass for the server.
            let probe = net::socket(AddressFamily::INET, SocketType::STREAM, None).ok()?;
            sockopt::set_socket_reuseaddr(&probe, true).ok()?;
            net::bind(&probe, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).ok()?;
        }
        Some(Self { number, _claim })
    }
}
