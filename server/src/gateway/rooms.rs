//! Rooms as any protocol uses them: each call is charged for everyone whom it reaches.

use std::sync::Arc;

use bytes::Bytes;
use keyquay_node::{
    Delivery, Entrant, Message, Presence, ROOM_SEATS, RoomError, RoomEvent, RoomId, RoomStream,
};
use keyquay_protocol::MemberId;

use super::failure::Failure;
use super::session::Session;
use crate::scheduler::{BYTES_PER_UNIT, Hold};

/// What a seat takes here and at the room's hub, beside its state.
const SEAT_BYTES: usize = 4 << 10;

/// A member's or watcher's stream. Dropping it leaves the room.
pub(super) struct Seat {
    stream: RoomStream,
    _hold: Hold,
    /// A watcher's session, and what it has been sent since it last paid.
    watcher: Option<(Arc<Session>, usize)>,
}

impl Seat {
    /// The next event, or why there will be no more. Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Arc<Delivery>, Failure> {
        if let Some((session, unpaid_bytes)) = &mut self.watcher
            && *unpaid_bytes > BYTES_PER_UNIT
        {
            // Boxed so that an idle seat is small.
            Box::pin(session.pace(*unpaid_bytes)).await?;
            *unpaid_bytes = 0;
        }
        let delivery = self.stream.next().await?;
        if let Some((_, unpaid_bytes)) = &mut self.watcher {
            *unpaid_bytes += delivery.event().bytes();
        }
        Ok(delivery)
    }
}

impl Session {
    /// Enters `room`, or without a `member` watches it. Also gives the members at that moment.
    pub(super) async fn enter_room(
        self: &Arc<Self>,
        room: RoomId,
        member: Option<Presence>,
        is_sole_member: bool,
    ) -> Result<(Seat, Vec<Presence>), Failure> {
        let state_bytes = member.as_ref().map(|member| member.state.len());
        let hold = self.open_stream(SEAT_BYTES + state_bytes.unwrap_or(0))?;
        let watcher = member.is_none().then(|| (Arc::clone(self), 0));
        // Each member is told of it twice, since it will leave, and it is told of each.
        let events = if member.is_some() { 3 } else { 1 };
        let bytes_each = events * RoomEvent::OVERHEAD_BYTES + state_bytes.unwrap_or(0);
        let mut bill = self.open_bill(self.node().rooms().size_of(room), bytes_each).await?;

        let entrant = Entrant { client: self.identity.client.clone(), member, is_sole_member };
        let mut stream = self.node().rooms().enter(room, entrant);
        self.leave_line();
        let members = stream.admitted().await.inspect_err(|_| bill.bytes = 0)?;
        let states_bytes: usize = members.iter().map(|member| member.state.len()).sum();
        bill.bytes = members.len() * bytes_each + states_bytes;
        Ok((Seat { stream, _hold: hold, watcher }, members))
    }

    /// Sends `data`, and gives the number of members that it went to.
    pub(super) async fn send_to_room(
        &self,
        room: RoomId,
        from: Option<MemberId>,
        to: Option<MemberId>,
        data: Bytes,
    ) -> Result<usize, Failure> {
        let (rooms, bytes_each) = (self.node().rooms(), RoomEvent::OVERHEAD_BYTES + data.len());
        let audience = if to.is_some() { Some(1) } else { rooms.size_of(room) };
        let bill = self.open_bill(audience, bytes_each).await?;
        let message = Message { client: self.identity.client.clone(), from, to, data };
        bill.settle(bytes_each, rooms.send(room, message)).await
    }

    pub(super) async fn set_state(&self, room: RoomId, member: Presence) -> Result<(), Failure> {
        let (rooms, bytes_each) = (self.node().rooms(), member.bytes());
        let bill = self.open_bill(rooms.size_of(room), bytes_each).await?;
        bill.settle(bytes_each, rooms.set_state(room, member)).await.map(drop)
    }

    /// Pays ahead for reaching an `audience` of known size. What is light needs only its turn.
    async fn open_bill(
        &self,
        audience: Option<usize>,
        bytes_each: usize,
    ) -> Result<Bill<'_>, Failure> {
        let bytes = audience.unwrap_or(ROOM_SEATS) * bytes_each;
        let paid_bytes = if audience.is_some() { bytes } else { 0 };
        if bytes > BYTES_PER_UNIT {
            self.pace(paid_bytes).await?;
        }
        Ok(Bill { session: self, paid_bytes, bytes })
    }
}

/// What a call has cost. A caller that hangs up before that is known pays the most that it can be.
struct Bill<'a> {
    session: &'a Session,
    paid_bytes: usize,
    bytes: usize,
}

impl Bill<'_> {
    async fn settle(
        mut self,
        bytes_each: usize,
        audience: impl Future<Output = Result<usize, RoomError>>,
    ) -> Result<usize, Failure> {
        self.session.leave_line();
        let audience = audience.await;
        self.bytes = audience.unwrap_or(0) * bytes_each;
        Ok(audience?)
    }
}

impl Drop for Bill<'_> {
    fn drop(&mut self) {
        if self.bytes > self.paid_bytes.max(BYTES_PER_UNIT) {
            self.session.charge_for_deliveries(self.bytes - self.paid_bytes);
        }
    }
}
