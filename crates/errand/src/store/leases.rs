//! The leases of a store that lives in one process. They die with it, so its next start finds them all void.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Node;

#[derive(Default)]
pub(super) struct Leases(Mutex<HashMap<Node, Instant>>);

impl Leases {
    pub fn renew(&self, node: Node, term: Duration) {
        self.0.lock().insert(node, Instant::now() + term);
    }

    /// The nodes whose tasks `claimant` must leave alone.
    pub fn protected_from(&self, claimant: Node) -> Vec<Node> {
        let (mut expiries, now) = (self.0.lock(), Instant::now());
        expiries.retain(|_, expiry| *expiry > now);
        expiries.keys().copied().chain([claimant]).collect()
    }
}
