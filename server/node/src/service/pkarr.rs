//! pkarr's packets: the newest of each public key, kept for a while after it was last put.

use std::time::Duration;

use keyquay_protocol::PublicKey;
use keyquay_protocol::pkarr::Packet;
use tokio::time::timeout;

use super::{Caller, Service};
use crate::model::{Error, Row, RowId, Timestamp};
use crate::wire::Retention;

/// A packet says nothing of its own life.
const LIFE: Duration = Duration::from_secs(24 * 60 * 60);

/// pkarr's clients give up after two seconds, and should first be told why.
const MAX_WAIT: Duration = Duration::from_millis(1500);

impl Service {
    /// Stores a packet, or extends its life, unless a newer one is there.
    pub async fn put_pkarr(&self, caller: &Caller, packet: Packet) -> Result<(), Error> {
        let id = RowId::pkarr(packet.public_key());
        let judge = |row: Option<&Row>| match row.and_then(Row::as_packet) {
            Some(held) if held.rank() > packet.rank() => Err(Error::StalePacket),
            _ => Ok(()),
        };
        let (seen, _) = self.coordinator.read_row(id, caller.consistency.for_writing()).await?;
        judge(seen.as_ref())?;

        let life = LIFE.min(self.max_ttl.as_duration());
        let bytes = packet.payload().len();
        let admission = self.admit(caller, id, bytes, Retention::For(life), Timestamp::ZERO);
        let too_late = |_| self.coordinator.reason_for_delay(id.key);
        let grant = timeout(MAX_WAIT, admission).await.map_err(too_late)??;

        let row = Row::pkarr(packet.clone(), grant.stamp, grant.now + life).over(seen);
        let written = self.coordinator.write(id.key, vec![row], caller.consistency).await?;
        // A newer one may have come meanwhile.
        judge(written.rows.first())
    }

    /// Gets the packet of `public_key`.
    pub async fn get_pkarr(
        &self,
        caller: &Caller,
        public_key: PublicKey,
    ) -> Result<Option<Packet>, Error> {
        let (row, _) =
            self.coordinator.read_row(RowId::pkarr(public_key), caller.consistency).await?;
        Ok(row.filter(|row| row.is_live(self.now())).and_then(|row| row.as_packet().cloned()))
    }
}
