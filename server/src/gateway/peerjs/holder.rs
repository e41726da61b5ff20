//! The life of one peer's socket: it claims its id, and is sent what comes for that id.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use keyquay_node::{Presence, RoomError, RoomEvent};
use keyquay_protocol::{ContentHash, ErrorCode, MemberId};
use tokio::time::sleep;

use super::sender::Sender;
use super::{PROTOCOL, Space, frame};
use crate::gateway::failure::Failure;
use crate::gateway::rooms::Seat;
use crate::gateway::session::Session;
use crate::gateway::signaling::{Conversation, operation};
use crate::gateway::websocket::{Ending, Outbox, WebSocket};

const MAX_ID_BYTES: usize = 256;

/// A page that reloads asks for its id again while word of its last socket's end is on the way.
const PAUSES_IF_TAKEN: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

/// The id that a socket asks for.
pub(super) struct Claim {
    space: Space,
    id: Arc<str>,
    /// Stands for the socket's `token`, so that the same one may take the id over.
    member: MemberId,
}

impl Claim {
    pub(super) fn new(space: Space, key: &str, id: String, token: &str) -> Result<Self, Failure> {
        if [key, &id, token].contains(&"") {
            return Err(Failure::invalid(
                "the socket's address must have a key, an id and a token",
            ));
        } else if id.len() > MAX_ID_BYTES {
            let detail = format!("an id is at most {MAX_ID_BYTES} bytes");
            return Err(Failure::new(ErrorCode::TooLarge, detail));
        }
        let hash = ContentHash::of(token);
        let member = MemberId::from_bytes(std::array::from_fn(|index| hash.as_bytes()[index]));
        Ok(Self { space, id: id.into(), member })
    }

    async fn take(&self, session: &Arc<Session>) -> Result<Seat, Failure> {
        let mut pauses = PAUSES_IF_TAKEN.into_iter();
        loop {
            let member = Presence { id: self.member, state: Bytes::new() };
            let entered = session.enter_room(self.space.room(&self.id), Some(member), true).await;
            match (entered, pauses.next()) {
                (Err(failure), Some(pause)) if is_taken(&failure) => {
                    session.end_turn();
                    sleep(pause).await;
                }
                (entered, _) => return entered.map(|(seat, _)| seat),
            }
        }
    }
}

/// Not an `async fn`, which would keep room for the socket twice.
pub(super) fn serve(
    socket: WebSocket,
    session: Arc<Session>,
    claim: Result<Claim, Failure>,
) -> impl Future<Output = ()> {
    let mut conversation = Conversation::new(socket, Arc::clone(&session));
    // The first and last steps are boxed, so that an idle socket does not keep room for them.
    let opening = Box::pin(async move { open(&session, claim).await });
    async move {
        let end = match opening.await {
            Ok((seat, mut sender)) => {
                let mut receiving = pin!(receive(seat, conversation.outbox().clone()));
                poll_fn(|cx| match receiving.as_mut().poll(cx) {
                    Poll::Ready(failure) => Poll::Ready(Err(failure)),
                    Poll::Pending => conversation.poll(cx, &mut sender),
                })
                .await
            }
            Err(failure) => Err(failure),
        };
        Box::pin(close(&mut conversation, end)).await;
    }
}

/// No frame is read before this, so nobody sends under an id that it does not hold.
async fn open(
    session: &Arc<Session>,
    claim: Result<Claim, Failure>,
) -> Result<(Seat, Sender), Failure> {
    let claim = match claim {
        Ok(claim) => claim,
        Err(failure) => return Err(session.refuse(PROTOCOL, failure).await),
    };
    let open = operation(PROTOCOL, "open", 0);
    let seat = session.in_order(open, &claim.id, || claim.take(session)).await?;
    Ok((seat, Sender::new(claim.space, claim.id)))
}

/// A gap does not end it: PeerJS would neither reconnect nor send anything again.
async fn receive(mut seat: Seat, outbox: Outbox) -> Failure {
    outbox.send(&[frame::OPEN]);
    loop {
        let is_ample = match seat.next().await {
            Ok(delivery) => match delivery.event() {
                RoomEvent::Message(message) => {
                    frame::split(&message.data).fold(false, |_, frame| outbox.send(&[frame]))
                }
                _ => false,
            },
            Err(failure) => return failure,
        };
        if is_ample {
            outbox.drained().await;
        }
    }
}

async fn close(conversation: &mut Conversation, end: Result<Ending, Failure>) {
    conversation.settle().await;
    match &end {
        Err(failure) if is_taken(failure) => _ = conversation.outbox().send(&[frame::ID_TAKEN]),
        Err(failure) if failure.code() != ErrorCode::Replaced => {
            conversation.outbox().send(&[frame::error(failure).as_bytes()]);
        }
        _ => {}
    }
    conversation.close(end).await;
}

fn is_taken(failure: &Failure) -> bool {
    failure.problem == RoomError::Taken.into()
}
