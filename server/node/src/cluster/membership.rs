//! This node's identity and its copy of the member list, kept with its data.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keyquay_protocol::NodeId;
use parking_lot::{Mutex, RwLock};

use super::RingClock;
use super::saved::Saved;
use crate::host::{Clock as _, Config, Disk, Signal};
use crate::model::{NoRing, OpenError, WHOLE};
use crate::placement::{Member, Roster, Site, Stage, View};

pub(crate) struct Membership {
    id: NodeId,
    identity: [u8; 32],
    replicas: usize,
    disk: Arc<Disk>,
    clock: Arc<RingClock>,
    view: RwLock<Arc<View>>,
    editing: Mutex<()>,
    /// Whether a seed is, or may yet turn out to be, another node.
    names_another: AtomicBool,
    /// Raised when the view has changed.
    pub changed: Signal,
}

impl Membership {
    /// Loads what was saved, or starts afresh as `new_identity`.
    pub(crate) fn open(
        disk: Arc<Disk>,
        clock: Arc<RingClock>,
        config: &Config,
        new_identity: [u8; 32],
    ) -> Result<Self, OpenError> {
        let saved = match disk.load_state() {
            Some(state) => Saved::decode(&state)?,
            None => Saved { identity: new_identity, roster: Roster::default() },
        };
        let id = saved.id();
        let me = saved.roster.get(id).cloned().unwrap_or_else(|| Arc::new(Member::new(id, "")));
        let names_another = config.other_seeds().next().is_some();
        if me.stage.is_outside() && config.peer_address.is_some() && !names_another {
            return Err(NoRing.into());
        }
        if me.stage == Stage::Gone && !config.may_rejoin {
            return Err(OpenError::HasLeft);
        }
        let membership = Self {
            id,
            identity: saved.identity,
            replicas: config.replicas,
            disk,
            clock,
            view: RwLock::new(Arc::new(View::new(saved.roster, me, config.replicas, None))),
            editing: Mutex::new(()),
            names_another: AtomicBool::new(names_another),
            changed: Signal::default(),
        };
        membership.edit(|me, _| {
            me.address = config.peer_address.clone().unwrap_or_default();
            me.public_url.clone_from(&config.public_url);
            me.extension =
                Site { capacity_bytes: config.capacity_bytes, zone: config.zone.clone() }.encode();
            match me.stage {
                Stage::Gone => begin_next_life(me, me.life),
                Stage::Seeking | Stage::Founding if config.seeds.is_empty() => found(me),
                Stage::Founding => me.stage = Stage::Seeking,
                _ => {}
            }
        });
        Ok(membership)
    }

    /// Makes an empty disk that of a ring's first member.
    pub(crate) fn found_ring(
        disk: Arc<Disk>,
        clock: Arc<RingClock>,
        identity: [u8; 32],
    ) -> Result<NodeId, OpenError> {
        if let Some(state) = disk.load_state()
            && Saved::decode(&state)?.roster.iter().any(|member| !member.stage.is_outside())
        {
            return Err(OpenError::AlreadyFounded);
        }
        Ok(Self::open(disk, clock, &Config::default(), identity)?.id)
    }

    pub(crate) fn id(&self) -> NodeId {
        self.id
    }

    pub(crate) fn view(&self) -> Arc<View> {
        Arc::clone(&self.view.read())
    }

    /// Whether this node names another, and has never met one. Its directory may then be a copy,
    /// or from before it joined, so what it holds says nothing about the ring.
    pub(crate) fn awaits_fellow(&self) -> bool {
        self.names_another.load(Ordering::Relaxed) && self.view.read().roster.is_solitary()
    }

    /// Notes that every seed has turned out to be this node.
    pub(super) fn names_only_itself(&self) {
        self.names_another.store(false, Ordering::Relaxed);
    }

    /// Merges what a peer has told us. Returns this node's own record if that changed too.
    pub(super) fn merge(&self, members: &[Arc<Member>]) -> Option<Arc<Member>> {
        let (view, horizon) = (self.view(), self.clock.horizon());
        if !members.iter().any(|member| view.roster.is_news(member, horizon)) {
            return None;
        }
        self.edit(|me, roster| {
            for member in members.iter().filter(|member| member.id != self.id) {
                if roster.is_news(member, horizon) {
                    roster.set(Arc::clone(member));
                }
            }
            if let Some(rumour) = members.iter().find(|m| m.id == me.id && m.outranks(me)) {
                accept_rumour(me, rumour);
            }
            if me.stage.is_outside() && roster.has_ring() {
                me.stage = Stage::Joining;
            }
        })
    }

    /// Changes this node's record or the list, saves the result and publishes a new view.
    /// Returns this node's record if it changed. It is on the disk after the next flush.
    pub(super) fn edit(
        &self,
        change: impl FnOnce(&mut Member, &mut Roster),
    ) -> Option<Arc<Member>> {
        let _editing = self.editing.lock();
        let old = self.view();
        let (mut me, mut roster) = (Member::clone(&old.me), old.roster.clone());
        change(&mut me, &mut roster);
        let amended = me != *old.me;
        if amended {
            me.version = me.version.next().max(self.clock.now());
        }
        let me = Arc::new(me);
        roster.set(Arc::clone(&me));
        roster.prune(self.clock.horizon());
        if roster == old.roster {
            return None;
        }

        log_changes(&old.roster, &roster);
        let saved = Saved { identity: self.identity, roster };
        self.disk.save_state(&saved.encode());
        let view = View::new(saved.roster, Arc::clone(&me), self.replicas, Some(&old));
        *self.view.write() = Arc::new(view);
        self.changed.raise();
        amended.then_some(me)
    }
}

/// Starts a ring of one, which has all there is of every key.
pub(super) fn found(me: &mut Member) {
    me.stage = Stage::Serving;
    me.holds.insert(WHOLE);
}

/// Takes in a later record of this node than its own: it was retired, or its disk has lost a change.
fn accept_rumour(me: &mut Member, rumour: &Member) {
    if rumour.stage == Stage::Gone {
        tracing::warn!("this node was retired while it was away; it joins anew");
        begin_next_life(me, rumour.life);
    } else {
        me.holds = me.holds.intersection(&rumour.holds).collect();
        (me.life, me.version, me.stage) = (rumour.life, rumour.version, rumour.stage);
    }
}

fn begin_next_life(me: &mut Member, ended: u32) {
    me.life = ended + 1;
    me.holds.clear();
    if me.stage != Stage::Leaving {
        me.stage = Stage::Joining;
    }
}

fn log_changes(old: &Roster, new: &Roster) {
    for member in new.iter().filter(|m| old.get(m.id).is_none_or(|was| was.stage != m.stage)) {
        let now = match member.stage {
            Stage::Seeking | Stage::Founding | Stage::Claiming => continue,
            Stage::Joining => "joining",
            Stage::Serving => "serving",
            Stage::Leaving => "leaving",
            Stage::Gone => "gone",
        };
        tracing::info!(member = %member.id, address = member.address, "member is {now}");
    }
}
