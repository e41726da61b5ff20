//! Rooms in a trial: guests come, go and talk at whichever nodes are running, all through the storms.

mod checkers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use checkers::{Heard, Log, Sent, Visit};
use futures_util::future::join_all;
use keyquay_node::{RoomError, RoomEvent, RoomId};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use tokio::time::{sleep, timeout};

use super::{assert_passes, config, trial};
use crate::rooms::{entrant, member, message, room};
use crate::world::{Network, Process, World};

const ROOMS: u8 = 3;

/// Two guests are one member, and keep replacing each other. The last only watches.
const GUESTS: [Option<u8>; 5] = [Some(0), Some(0), Some(1), Some(2), None];

#[derive(Clone)]
struct Party {
    network: Arc<Network>,
    log: Arc<Mutex<Log>>,
}

impl Party {
    fn start(world: &mut World) -> Self {
        let party = Self { network: world.network.clone(), log: Arc::default() };
        let mut rng = || StdRng::from_rng(&mut world.rng);
        for room in (0..ROOMS).map(room) {
            for who in GUESTS {
                tokio::spawn(party.clone().keep_visiting(room, who, rng()));
            }
            tokio::spawn(party.clone().keep_sending(room, rng()));
            tokio::spawn(party.clone().keep_sending(room, rng()));
        }
        party
    }

    /// Waits for a while, and then chooses a gateway, unless the party is over.
    async fn next_gateway(&self, most_ms: u64, rng: &mut StdRng) -> Option<Process> {
        loop {
            sleep(Duration::from_millis(rng.random_range(1..most_ms))).await;
            if self.log.lock().is_over {
                return None;
            } else if let Some(gateway) = self.network.any_process(rng) {
                return Some(gateway);
            }
        }
    }

    async fn keep_visiting(self, room: RoomId, who: Option<u8>, mut rng: StdRng) {
        while let Some(gateway) = self.next_gateway(4000, &mut rng).await {
            let mut visit = None;
            gateway.run(self.visit(&gateway, room, who, &mut visit, &mut rng)).await;
            visit.into_iter().for_each(|visit| self.log.lock().visits[visit].is_open = false);
        }
    }

    async fn visit(
        &self,
        gateway: &Process,
        room: RoomId,
        who: Option<u8>,
        number: &mut Option<usize>,
        rng: &mut StdRng,
    ) -> Result<(), RoomError> {
        let (rooms, asked) = (gateway.node.rooms(), self.log.lock().tick());
        let own = who.map(|who| member(who, asked));
        let mut stream = rooms.enter(room, entrant(own.clone()));
        let members = stream.admitted().await?.into_iter().map(|it| (it.id, it.state)).collect();
        let index = {
            let mut log = self.log.lock();
            let (admitted, heard) = (log.tick(), Vec::new());
            log.visits.push(Visit { room, own, asked, admitted, heard, members, is_open: true });
            *number.insert(log.visits.len() - 1)
        };
        let reading = async {
            loop {
                let delivery = stream.next().await?;
                self.log.lock().visits[index].hear(delivery.event());
            }
        };
        let staying = async {
            for _ in 0..rng.random_range(1..12) {
                sleep(Duration::from_millis(rng.random_range(0..8000))).await;
                let Some(who) = who.filter(|_| !self.log.lock().is_over) else { continue };
                let asked = self.log.lock().tick();
                let state = member(who, asked);
                self.log.lock().changes.insert(state.state.clone(), (asked, u64::MAX));
                if rooms.set_state(room, state.clone()).await.is_err() {
                    // Its state is now unknown, and so is not worth checking.
                    return;
                }
                let log = &mut *self.log.lock();
                log.changes.insert(state.state.clone(), (asked, log.now));
                log.visits[index].own = Some(state);
            }
            if self.log.lock().is_over {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            ended = reading => ended,
            () = staying => Ok(()),
        }
    }

    /// Sends a few messages at once at one gateway, and the next few at any once those are answered.
    async fn keep_sending(self, room: RoomId, mut rng: StdRng) {
        let mut sender = self.log.lock().tick();
        while let Some(gateway) = self.next_gateway(600, &mut rng).await {
            let burst = (0..rng.random_range(1..4)).map(|_| self.send(&gateway, room, sender));
            let outcomes = gateway.run(async { join_all(burst).await }).await;
            // No order is promised after a message that may still be on its way.
            if outcomes.is_none_or(|all| all.contains(&Err(RoomError::OutcomeUnknown))) {
                sender = self.log.lock().tick();
            }
        }
    }

    fn send(
        &self,
        gateway: &Process,
        room: RoomId,
        sender: u64,
    ) -> impl Future<Output = Result<usize, RoomError>> {
        let number = self.log.lock().tick();
        self.log.lock().sent.insert(number, Sent { room, sender, answer: None });
        let sending = gateway.node.rooms().send(room, message(number));
        async move {
            let outcome = sending.await;
            let mut log = self.log.lock();
            log.sent.get_mut(&number).unwrap().answer = Some((log.now, outcome.map(drop)));
            outcome
        }
    }

    /// Lets the rooms come to rest, has a last word said in each, and judges it all.
    async fn finish(self, world: &World) {
        self.log.lock().is_over = true;
        sleep(Duration::from_secs(20)).await;
        let gateway = world.process(world.running()[0]).unwrap();
        let mut listed = BTreeMap::new();
        for room in (0..ROOMS).map(room) {
            let last_word = timeout(Duration::from_secs(1), self.send(&gateway, room, u64::MAX));
            assert!(matches!(last_word.await, Ok(Ok(_))), "a room has not recovered");
            listed.insert(room, gateway.node.rooms().members(room).await.unwrap());
        }
        sleep(Duration::from_secs(1)).await;
        let log = self.log.lock();
        let heard = log.visits.iter().flat_map(|visit| &visit.heard);
        assert!(heard.filter(|heard| **heard != Heard::Gap).count() > 100);
        assert_eq!(log.broken_promises(&listed), [""; 0]);
    }
}

impl Visit {
    fn hear(&mut self, event: &RoomEvent) {
        match event.clone() {
            RoomEvent::Enter { member, is_new } => {
                assert_eq!(self.members.insert(member.id, member.state).is_none(), is_new);
            }
            RoomEvent::State(member) => {
                assert!(self.members.insert(member.id, member.state).is_some())
            }
            RoomEvent::Leave(id) => assert!(self.members.remove(&id).is_some()),
            RoomEvent::Message(message) => {
                self.heard
                    .push(Heard::Message(u64::from_be_bytes(message.data[..].try_into().unwrap())));
            }
            RoomEvent::Gap => self.heard.push(Heard::Gap),
        }
    }
}

#[test]
#[ignore = "slow"]
fn rooms_keep_their_promises_through_every_fault() {
    assert_passes(0..3, |seed| {
        trial(seed, config(), async |trial| {
            let party = Party::start(&mut trial.world);
            trial.suffer_storms(seed).await;
            party.finish(&trial.world).await;
        })
    });
}
