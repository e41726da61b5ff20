//! Requests for one signed record.

use std::time::Duration;

use keyquay_protocol::{SigningKey, Value};
use rand::RngExt as _;
use rand::rngs::StdRng;
use std::sync::LazyLock;

use super::{Client, outcome};
use crate::trial::history::{Reading, Setting};

/// Longer than any trial, so that the record can only be lost, replaced or removed.
const TTL_SECS: u64 = 3000;

static AUTHOR: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_seed([1; 32]));

/// Whether the record with this `seq` is a remove.
pub(crate) fn is_remove(seq: u64) -> bool {
    seq.is_multiple_of(8)
}

impl Client {
    /// The `seq` is often below the stored one, as in a replay.
    pub(super) async fn put_signed(&self, rng: &mut StdRng) {
        let seq = self.workload.now().as_secs() - rng.random_range(0..20);
        let value = (!is_remove(seq)).then(Value::default);
        let record = AUTHOR.sign("signed".into(), seq, seq + TTL_SECS, value).unwrap();
        let (during, result) = self.ask(self.gateway.node.put_signed(&self.caller, record)).await;
        let outcome = outcome(result.as_ref().map(|stored| stored.degraded));
        self.note(|history| history.signed_puts.push(Setting { state: seq, during, outcome }));
    }

    pub(crate) async fn get_signed(&self) {
        let (node, author) = (&self.gateway.node, AUTHOR.public_key());
        let get = node.get_signed(&self.caller, author, "signed".into(), None, Duration::ZERO);
        if let (during, Ok(found)) = self.ask(get).await
            && !found.degraded
        {
            let state = found.record.map(|record| record.seq);
            self.note(|history| history.signed_gets.push(Reading { state, during }));
        }
    }
}
