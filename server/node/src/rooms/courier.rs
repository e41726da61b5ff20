//! Carries rooms' messages to other nodes, answers theirs, and keeps time.

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use keyquay_protocol::NodeId;
use tokio::time::{Instant, sleep};

use super::state::State;
use super::{Rooms, TICK};
use crate::cluster::CallError;
use crate::wire::{Call, OpenSession, Outcomes, RollCall, RoomNews, RoomOps, Support};

/// One call to another node.
enum Errand {
    Open(Arc<OpenSession>),
    Ops(Arc<RoomOps>),
    News(Arc<RoomNews>),
    RollCall(RollCall, Instant),
}

impl State {
    fn errands(&mut self, now: Instant) -> Vec<(NodeId, Errand)> {
        let Self { me, map, gateway, hub, .. } = self;
        let mut errands = Vec::new();
        for to in Vec::from_iter(gateway.due(now)) {
            errands.extend(gateway.next_opening(to, now).map(|it| (to, Errand::Open(it))));
            errands.extend(gateway.next_ops(to, now).map(|it| (to, Errand::Ops(it))));
        }
        for to in Vec::from_iter(hub.due(now)) {
            errands.extend(hub.next_news(to, now).map(|it| (to, Errand::News(it))));
        }
        for to in Vec::from_iter(hub.lease.due(map, now)) {
            hub.lease.note_call(to, now);
            let call =
                RollCall { hub: *me, session: hub.session_of(to), has_rooms: hub.rooms() > 0 };
            errands.push((to, Errand::RollCall(call, now)));
        }
        errands
    }
}

impl Rooms {
    pub(crate) async fn run(&self) -> ! {
        let mut under_way = FuturesUnordered::new();
        let mut tick = pin!(sleep(TICK));
        loop {
            let seen = self.errand_due.count();
            let (errands, is_ticking) = self.with(|it, now| {
                it.is_ticking = !it.is_idle(now);
                (it.errands(now), it.is_ticking)
            });
            under_way.extend(errands.into_iter().map(|(to, errand)| self.carry(to, errand)));
            tokio::select! {
                biased;
                () = &mut tick, if is_ticking => {
                    self.with(|it, now| it.tick(&self.peers, now));
                    tick.as_mut().reset(Instant::now() + TICK);
                }
                Some(()) = under_way.next() => {}
                () = self.errand_due.after(seen) => {}
            }
        }
    }

    async fn carry(&self, to: NodeId, errand: Errand) {
        match errand {
            Errand::Open(request) => {
                let session = self.call(to, &*request).await.ok();
                self.with(|it, now| it.gateway.opened(to, request.nonce, session, now));
            }
            Errand::Ops(ops) => {
                let reply = self.call(to, &*ops).await.ok();
                self.with(|it, now| it.gateway.answered(to, ops.label, reply, now));
            }
            Errand::News(news) => {
                let reply = self.call(to, &*news).await.ok();
                self.with(|it, now| it.hub.answered(to, news.label, reply, now));
            }
            Errand::RollCall(call, asked) => {
                let support = self.call(to, &call).await.ok();
                self.with(|it, now| {
                    it.hub.lease.note_answer(to, support, asked);
                    // A lease that needs only renewing waits for the tick, which takes all at once.
                    if it.hub.lease.lacks_keys() {
                        it.review_lease(now);
                    }
                });
            }
        }
    }

    async fn call<C: Call>(&self, to: NodeId, call: &C) -> Result<C::Reply, CallError> {
        let member = self.peers.view().member(to).cloned().ok_or(CallError::Unreachable)?;
        self.peers.call(&member, call).await
    }

    pub(crate) fn open_session(&self, request: &OpenSession) -> u64 {
        self.with(|it, now| it.hub.open_session(request, now))
    }

    pub(crate) fn apply(&self, ops: &RoomOps) -> Option<Outcomes> {
        self.with(|it, now| it.hub.apply(ops, now))
    }

    pub(crate) fn hear(&self, news: &RoomNews) -> bool {
        self.with(|it, now| it.gateway.hear(news, now))
    }

    pub(crate) fn answer_roll_call(&self, call: &RollCall) -> Support {
        let RollCall { hub, session, has_rooms } = *call;
        self.with(|it, now| {
            it.absence.note_call(hub, has_rooms, now);
            it.heed_absence(&self.peers, now);
            Support {
                keys: it.hub.lease.promise(hub, &it.map, now),
                has_reported: it.gateway.has_reported_to(hub, session),
            }
        })
    }
}
