//! Active defragmentation, on the servers that have it.

use crate::{Client, report_skip};

const EAGER: &str = "CONFIG SET activedefrag yes active-defrag-ignore-bytes 1 hz 100 \
    active-defrag-threshold-lower 0";

impl Client {
    /// Makes the server defragment all the time, with this share of a core.
    /// Reports a skip and returns false if it can't.
    #[track_caller]
    pub fn start_defrag(&mut self, cpu_percent: u8) -> bool {
        let effort = ["min", "max"].map(|end| format!("active-defrag-cycle-{end} {cpu_percent}"));
        let reply = self.call(format!("{EAGER} {}", effort.join(" ")));
        if reply.is_error() {
            assert!(reply.error().contains("Jemalloc"), "{reply:?}");
            report_skip("active defrag needs the server's own jemalloc, which this build lacks");
        }
        !reply.is_error()
    }
}
