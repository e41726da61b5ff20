//! Echo waves over the overlay. A candidate's first wave elects it; the rest renew its lease.
//!
//! The algorithm is [`keyquay_election::echo`]. This file adds what a real network needs: deadlines,
//! since nodes die mid-wave, and forgetting, since a dead leader's wave would outrank the living.

use std::time::Duration;

use keyquay_election::echo::{Echo, Message, Survey};
use keyquay_election::{Election as _, Outbox};
use keyquay_protocol::NodeId;
use tokio::time::{Instant, timeout_at};

use super::Election;
use super::lease::{CARETAKER_EPOCH, Lease, WAVE_DEADLINE};
use crate::host::Clock as _;
use crate::wire::{Tally, Term, Unwell, Wave, WaveMessage, WaveStep};

/// How often a node checks that it is as well as the last census says.
const SELF_CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Machine = Echo<Wave, NodeId, Patience>;

/// How long the receiver of an explorer may wait for its own neighbours.
#[derive(Debug, Clone, Default)]
struct Patience(Duration);

impl Survey for Patience {
    type Report = Tally;

    /// A child gives up before its parent does, so one silent node costs only its own report.
    fn hand_down(&self) -> Self {
        Self(self.0 * 4 / 5)
    }

    fn gather(sum: &mut Tally, subtree: Tally) {
        sum.members.extend(subtree.members);
    }
}

fn from_wire(wave: Wave, step: WaveStep) -> Message<Wave, Patience, Tally> {
    match step {
        WaveStep::Explorer(ms) => {
            Message::Explorer(wave, Patience(Duration::from_millis(ms.into())))
        }
        WaveStep::Echo(tally) => Message::Echo(wave, tally),
        WaveStep::Decline => Message::Decline(wave),
        WaveStep::Announcement(tally) => Message::Announcement(wave, tally),
    }
}

fn to_wire(from: NodeId, message: Message<Wave, Patience, Tally>) -> WaveMessage {
    let wave = *message.wave();
    let step = match message {
        Message::Explorer(_, Patience(patience)) => WaveStep::Explorer(patience.as_millis() as u32),
        Message::Echo(_, tally) => WaveStep::Echo(tally),
        Message::Announcement(_, tally) => WaveStep::Announcement(tally),
        _ => WaveStep::Decline,
    };
    WaveMessage { from, wave, step }
}

/// This node's part in the election.
#[derive(Default)]
pub(super) struct Leadership {
    /// The latest lease, which may have ended.
    pub lease: Option<Lease>,
    /// The highest epoch that this node has heard of.
    pub epoch: u64,
    wave: Option<Part>,
    /// A member has said that it is unwell since the last wave began.
    is_hurried: bool,
}

/// This node's part in one wave.
struct Part {
    wave: Wave,
    echo: Machine,
    give_up_at: Instant,
    won_at: Option<Instant>,
}

impl Election {
    /// Takes in a neighbour's part of a wave.
    pub(crate) fn hear_wave(&self, WaveMessage { from, wave, step }: WaveMessage) {
        let message = from_wire(wave, step);
        let mut leadership = self.leadership.lock();
        if let Message::Explorer(wave, Patience(patience)) = &message
            && self.should_join(&leadership, *wave)
        {
            self.enter(&mut leadership, *wave, *patience, self.own_tally());
        }
        if leadership.wave.as_ref().is_some_and(|part| part.wave == *message.wave()) {
            self.drive_wave(&mut leadership, |echo, out| echo.receive(from, message, out));
        }
    }

    /// Starts the first wave of a term of this node's own.
    pub(super) fn begin_term(&self, leadership: &mut Leadership, epoch: u64) {
        let term = Term { epoch, leader: self.peers.id(), began: self.clock.now() };
        self.launch(leadership, Wave { term, number: 0 });
    }

    /// Keeps the deadlines of waves and, at the leader, starts each next one.
    pub(crate) async fn tend_waves(&self) -> ! {
        loop {
            let change = self.next_change();
            let look_again = Instant::now() + SELF_CHECK_INTERVAL;
            _ = timeout_at(self.tend_wave().map_or(look_again, |due| due.min(look_again)), change)
                .await;
            if Instant::now() >= look_again {
                self.report_if_unwell();
            }
        }
    }

    /// Brings the next wave forward, if this node leads.
    pub(crate) fn hasten(&self) {
        self.leadership.lock().is_hurried = true;
        self.changed.raise();
    }

    fn report_if_unwell(&self) {
        let Some(leader) = self.leader().filter(|_| self.has_fallen_ill()) else { return };
        match self.peers.view().member(leader).filter(|_| leader != self.peers.id()) {
            Some(leader) => self.peers.notify(leader, &Unwell {}),
            None => self.hasten(),
        }
    }

    /// Does what is due, and says when something next will be.
    fn tend_wave(&self) -> Option<Instant> {
        let leadership = &mut *self.leadership.lock();
        self.give_up_on_the_silent(leadership);
        let part = leadership.wave.as_ref()?;
        let Some(won_at) = part.won_at else {
            return part.echo.awaited().next().map(|_| part.give_up_at);
        };

        let Wave { term, number } = part.wave;
        self.binding(leadership.lease)
            .filter(|held| held.term == term && term.leader == self.peers.id())?;
        let is_quiet = !leadership.is_hurried && self.is_all_well();
        let due = won_at + if is_quiet { self.quiet_pause() } else { self.wave_pause() };
        if term.epoch == CARETAKER_EPOCH && self.own_count().is_some_and(|it| it.is_majority()) {
            self.begin_term(leadership, leadership.epoch + 1);
        } else if Instant::now() >= due {
            self.launch(leadership, Wave { term, number: number + 1 });
        } else {
            return Some(due);
        }
        None
    }

    fn give_up_on_the_silent(&self, leadership: &mut Leadership) {
        let Some(part) = &leadership.wave else { return };
        let is_late = Instant::now() >= part.give_up_at;
        let awaited = part.echo.awaited().copied();
        let silent: Vec<NodeId> =
            awaited.filter(|id| is_late || !self.peers.links.to(*id).is_up()).collect();
        self.drive_wave(leadership, |echo, out| silent.iter().for_each(|id| echo.give_up(id, out)));
    }

    /// A wave is joined if it is new, unless a lease binds this node to a stronger term.
    fn should_join(&self, leadership: &Leadership, wave: Wave) -> bool {
        let current = leadership.wave.as_ref().map(|part| part.wave);
        // A wave of our own that we are not in is left over from before a restart.
        wave.term.leader != self.peers.id()
            && self.may_follow(wave.term)
            && self.binding(leadership.lease).is_none_or(|lease| lease.term <= wave.term)
            && current.is_none_or(|current| current.term != wave.term || current < wave)
    }

    fn launch(&self, leadership: &mut Leadership, wave: Wave) {
        leadership.is_hurried = false;
        self.enter(leadership, wave, WAVE_DEADLINE, self.leaders_tally());
        self.drive_wave(leadership, |echo, out| echo.launch(wave, &Patience(WAVE_DEADLINE), out));
    }

    fn enter(&self, leadership: &mut Leadership, wave: Wave, patience: Duration, tally: Tally) {
        let mut echo =
            leadership.wave.take().map_or_else(|| Machine::new(wave, []), |last| last.echo);
        // A stronger wave that no lease upholds is dead, and must not go on smothering others.
        if echo.wave() > Some(&wave) {
            echo.forget();
        }
        echo.prepare(self.peers.overlay().neighbours().iter().map(|member| member.id), tally);
        let give_up_at = Instant::now() + patience;
        leadership.wave = Some(Part { wave, echo, give_up_at, won_at: None });
        let has_won = wave.number > 0 || wave.term.epoch != CARETAKER_EPOCH;
        leadership.follow(self.new_lease(wave.term, has_won));
        self.changed.raise();
    }

    /// Takes a step of the current wave, sends what that calls for, and notes if it has won.
    fn drive_wave(
        &self,
        leadership: &mut Leadership,
        step: impl FnOnce(&mut Machine, &mut Outbox<Machine>),
    ) {
        let Some(part) = &mut leadership.wave else { return };
        let mut out = Outbox::default();
        step(&mut part.echo, &mut out);
        let view = self.peers.view();
        for (to, message) in out.take_messages() {
            if let Some(member) = view.member(to) {
                self.peers.notify(member, &to_wire(self.peers.id(), message));
            }
        }

        let Some(tally) = part.echo.result().filter(|_| part.won_at.is_none()) else { return };
        part.won_at = Some(Instant::now());
        let term = part.wave.term;
        if let Some(lease) = leadership.lease.filter(|lease| lease.term == term) {
            self.record_census(term, tally.clone());
            leadership.follow(Lease { won: true, ..lease });
        }
        self.changed.raise();
    }
}

impl Leadership {
    pub(super) fn follow(&mut self, lease: Lease) {
        let Term { epoch, leader, .. } = lease.term;
        if lease.won && self.lease.is_none_or(|old| !old.won || old.term.leader != leader) {
            tracing::info!(%leader, "the ring has a leader");
        }
        self.epoch = self.epoch.max(epoch);
        self.lease = Some(lease);
    }
}
