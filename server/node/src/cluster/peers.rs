//! Calling a member: directly, or round a broken link.
//!
//! A call has no short deadline, since a write may rightly wait for its turn or for a disk. It
//! lasts for as long as the member goes on answering pings.

use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::NodeId;
use tokio::time::{Instant, sleep, timeout};

use super::reachability::{LinkState, Reachability};
use super::{Membership, Reach, RingClock};
use crate::host::{Config, Transport, Unreachable};
use crate::model::{Blob, nearness};
use crate::placement::{Member, Members, Overlay, View};
use crate::wire::{Call, Notice, OneWay, Ping, Relay, Relayed, Reply, Request, Unsupported};

/// How long a call waits before asking whether the member is still there.
const PATIENCE: Duration = Duration::from_millis(200);

/// With `PATIENCE`, keeps the delay from a silent member under a second.
const PING_TIMEOUT: Duration = Duration::from_millis(700);

/// Beyond any wait in the fair queue, how long a member that answers pings may take.
const WORK_TIMEOUT: Duration = Duration::from_secs(10);

const RELAYS_TRIED: usize = 2;

/// With this much room, a member no longer counts as nearly full.
const PLENTY_BYTES: u32 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CallError {
    /// The request may or may not have arrived.
    #[error("it could not be reached")]
    Unreachable,
    #[error("it runs a release that does not understand this one's request")]
    Unsupported,
}

impl From<Unreachable> for CallError {
    fn from(_: Unreachable) -> Self {
        Self::Unreachable
    }
}

impl From<Unsupported> for CallError {
    fn from(_: Unsupported) -> Self {
        Self::Unsupported
    }
}

/// The other members, as the layers above see them: who they are, who is up, and a way to call them.
pub(crate) struct Peers {
    pub membership: Arc<Membership>,
    pub links: Reachability,
    pub(super) transport: Arc<dyn Transport>,
    clock: Arc<RingClock>,
    call_timeout: Duration,
    leaf_set: usize,
    digit_bits: u32,
}

impl Peers {
    pub(crate) fn new(
        membership: Arc<Membership>,
        transport: Arc<dyn Transport>,
        clock: Arc<RingClock>,
        config: &Config,
    ) -> Self {
        let Config { max_wait, leaf_set, digit_bits, .. } = *config;
        let (links, call_timeout) = (Reachability::default(), max_wait + WORK_TIMEOUT);
        Self { membership, links, transport, clock, call_timeout, leaf_set, digit_bits }
    }

    /// This node's.
    pub(crate) fn id(&self) -> NodeId {
        self.membership.id()
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.membership.view()
    }

    pub(crate) fn link(&self, member: &Member) -> LinkState {
        self.links.to(member.id)
    }

    pub(crate) fn is_up(&self, member: &Member) -> bool {
        self.link(member).is_up()
    }

    /// Resolves at the next change of a link or of the member list after this call.
    pub(crate) fn next_change(&self) -> impl Future<Output = ()> {
        let [links, members] =
            [&self.links.changed, &self.membership.changed].map(|it| it.after(it.count()));
        async {
            tokio::select! {
                biased;
                () = links => {}
                () = members => {}
            }
        }
    }

    /// The overlay as it is now, over the members that are up.
    pub(crate) fn overlay(&self) -> Overlay {
        let view = self.view();
        let others = view.others().filter_map(|member| {
            let link = self.link(member);
            link.is_up().then(|| (Arc::clone(member), link.round_trip.unwrap_or(Duration::MAX)))
        });
        Overlay::new(view.me.id, others.collect(), self.leaf_set, self.digit_bits)
    }

    /// Asks `to` by whatever way is open.
    pub(crate) async fn call<C: Call>(&self, to: &Member, call: &C) -> Result<C::Reply, CallError> {
        let request = Request::new(call);
        if self.link(to).reach != Reach::Silent
            && let Ok(reply) = self.send_request(to, request.clone()).await
        {
            return Ok(reply.read::<C>()?);
        }
        Ok(Box::pin(self.send_by_relay(to, request)).await?.read::<C>()?)
    }

    /// The same, for a caller who has a quicker way out than a relay.
    pub(crate) async fn call_directly<C: Call>(
        &self,
        to: &Member,
        call: &C,
    ) -> Result<C::Reply, CallError> {
        Ok(self.send_request(to, Request::new(call)).await?.read::<C>()?)
    }

    /// Sends `notice` by whatever way is open, without waiting.
    pub(crate) fn notify(&self, to: &Member, notice: &impl OneWay) {
        let (link, notice) = (self.link(to), Notice::new(notice));
        if link.reach != Reach::Open
            && link.is_up()
            && let Some(relay) = self.relays_to(to.id).first()
        {
            let relayed = Relay { to: to.id, kind: notice.kind, body: Blob(notice.body) };
            self.transport.send(relay.as_ref().into(), Notice::new(&relayed));
        } else {
            self.transport.send(to.into(), notice);
        }
    }

    /// Tests the link and samples the member's clock. Returns the short digest of its member list.
    pub(crate) async fn ping(&self, to: &Member) -> Result<u32, CallError> {
        let limit = self.link(to).round_trips(6, PING_TIMEOUT);
        let sent = Instant::now();
        let Ok(reply) =
            timeout(limit, self.transport.call(to.into(), Request::new(&Ping {}))).await
        else {
            self.links.update(to.id, |link| {
                // Other replies meanwhile mean that it is busy, not gone.
                if link.last_reply.is_none_or(|reply| reply < sent) {
                    link.reach = Reach::Silent;
                }
            });
            return Err(CallError::Unreachable);
        };
        let pong = self.note_outcome(to.id, reply)?.read::<Ping>()?;
        let took = sent.elapsed();
        self.clock.sample(to.id, pong.clock, sent);
        if pong.is_steady {
            self.clock.confirm(pong.clock);
        } else if self.view().me.holds.is_empty() {
            self.clock.share_doubt(pong.horizon);
        }
        self.links.update(to.id, |link| {
            link.round_trip = Some(link.round_trip.map_or(took, |mean| (3 * mean + took) / 4));
            link.free_bytes =
                link.free_bytes.and(Some(pong.free_bytes)).filter(|it| *it < PLENTY_BYTES);
        });
        Ok(pong.roster)
    }

    /// Notes that `member` has refused a write for want of room.
    pub(crate) fn note_full(&self, member: &Member, free_bytes: u32) {
        self.links.update(member.id, |link| link.free_bytes = Some(free_bytes));
    }

    /// Passes on a request for a member that cannot reach `to` itself.
    pub(crate) async fn relay_request(&self, Relay { to, kind, body }: Relay) -> Relayed {
        let view = self.view();
        let Some(member) = view.member(to).filter(|it| self.link(it).reach == Reach::Open) else {
            return Relayed::Unreachable;
        };
        match self.send_request(member, Request { kind, body: body.0 }).await {
            Ok(Reply::Body(body)) => Relayed::Reply(Blob(body)),
            Ok(Reply::Unsupported) => Relayed::Unsupported,
            Err(Unreachable) => Relayed::Unreachable,
        }
    }

    pub(crate) fn relay_notice(&self, Relay { to, kind, body }: Relay) {
        if let Some(member) = self.view().member(to) {
            self.transport.send(member.as_ref().into(), Notice { kind, body: body.0 });
        }
    }

    async fn send_request(&self, to: &Member, request: Request) -> Result<Reply, Unreachable> {
        tokio::select! {
            biased;
            reply = self.transport.call(to.into(), request) => self.note_outcome(to.id, reply),
            () = self.silence_of(to) => Err(Unreachable),
        }
    }

    async fn send_by_relay(&self, to: &Member, request: Request) -> Result<Reply, Unreachable> {
        if !self.is_up(to) {
            return Err(Unreachable);
        }
        let relayed = Relay { to: to.id, kind: request.kind, body: Blob(request.body) };
        for relay in self.relays_to(to.id) {
            match self.call_directly(&relay, &relayed).await {
                Ok(Relayed::Reply(body)) => return Ok(Reply::Body(body.0)),
                Ok(Relayed::Unsupported) => return Ok(Reply::Unsupported),
                Ok(Relayed::Unreachable) | Err(_) => {}
            }
        }
        Err(Unreachable)
    }

    /// The overlay's neighbours that are nearest to `member` and can be reached from here.
    fn relays_to(&self, member: NodeId) -> Members {
        let mut relays = self.overlay().neighbours();
        relays.retain(|relay| relay.id != member && self.link(relay).reach == Reach::Open);
        relays.sort_by_key(|relay| nearness(relay.id, member.into()));
        relays.truncate(RELAYS_TRIED);
        relays
    }

    /// Resolves when it is time to give up on a call to `member`.
    async fn silence_of(&self, member: &Member) {
        let deadline = Instant::now() + self.call_timeout;
        while Instant::now() < deadline {
            sleep(PATIENCE).await;
            let quiet = self.link(member).last_reply.is_none_or(|at| at.elapsed() >= PATIENCE);
            if quiet
                && Box::pin(self.ping(member)).await.is_err()
                && self.link(member).reach != Reach::Open
            {
                return;
            }
        }
    }

    fn note_outcome(
        &self,
        member: NodeId,
        reply: Result<Reply, Unreachable>,
    ) -> Result<Reply, Unreachable> {
        self.links.update(member, |link| match reply {
            Ok(_) => (link.reach, link.last_reply) = (Reach::Open, Some(Instant::now())),
            Err(Unreachable) => link.reach = Reach::Refused,
        });
        reply
    }
}
