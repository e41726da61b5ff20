//! This node's identity and its copy of the member list, kept with its data.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keyquay_protocol::{Digest, NodeId};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::roster::{Member, Roster, Stage};
use super::view::View;
use crate::circle::{Spans, WHOLE};
use crate::signal::Signal;
use crate::{Config, NoRing, OpenError, Store, Timestamp};

/// What the store keeps for us. Its encoding is part of the storage format.
#[derive(Serialize, Deserialize)]
struct Saved {
    identity: [u8; 32],
    roster: Roster,
}

pub(crate) struct Membership {
    identity: [u8; 32],
    replicas: usize,
    store: Arc<dyn Store>,
    view: RwLock<Arc<View>>,
    editing: Mutex<()>,
    /// Raised when the view has changed.
    pub changed: Signal,
    /// Whether a seed is, or may yet turn out to be, another node.
    names_another: AtomicBool,
}

impl Membership {
    /// Loads what was saved, or starts afresh as `new_identity`.
    pub(crate) fn open(
        store: Arc<dyn Store>,
        config: &Config,
        new_identity: [u8; 32],
        now: Timestamp,
    ) -> Result<Self, OpenError> {
        let Saved { identity, roster } = match store.load_state() {
            Some(state) => postcard::from_bytes(&state).map_err(|_| OpenError::UnreadableState)?,
            None => Saved { identity: new_identity, roster: Roster::default() },
        };
        let id = NodeId::from_bytes(*Digest::of(identity).as_bytes());
        let me = roster.get(id).cloned().unwrap_or_else(|| {
            Arc::new(Member {
                id,
                life: 0,
                version: Timestamp::ZERO,
                stage: Stage::Seeking,
                address: String::new(),
                public_url: String::new(),
                holds: Spans::new(),
            })
        });
        let names_another = config.other_seeds().next().is_some();
        if me.stage.is_outside() && config.peer_address.is_some() && !names_another {
            return Err(NoRing.into());
        }
        let membership = Self {
            names_another: AtomicBool::new(names_another),
            identity,
            replicas: config.replicas,
            store,
            view: RwLock::new(Arc::new(View::new(roster, me, config.replicas))),
            editing: Mutex::new(()),
            changed: Signal::default(),
        };
        membership.edit(now, |me, _| {
            me.address = config.peer_address.clone().unwrap_or_default();
            me.public_url.clone_from(&config.public_url);
            match me.stage {
                Stage::Gone => begin_next_life(me, me.life),
                Stage::Seeking | Stage::Founding if config.seeds.is_empty() => found(me),
                Stage::Founding => me.stage = Stage::Seeking,
                _ => {}
            }
        });
        Ok(membership)
    }

    /// Makes an empty store that of a ring's first member.
    pub(crate) fn found_ring(
        store: Arc<dyn Store>,
        identity: [u8; 32],
        now: Timestamp,
    ) -> Result<NodeId, OpenError> {
        if let Some(state) = store.load_state() {
            let saved: Saved =
                postcard::from_bytes(&state).map_err(|_| OpenError::UnreadableState)?;
            if saved.roster.iter().any(|member| !member.stage.is_outside()) {
                return Err(OpenError::AlreadyFounded);
            }
        }
        Ok(Self::open(store, &Config::default(), identity, now)?.view().me.id)
    }

    /// Whether this node names another, and has never met one. Its directory may then be a copy,
    /// or from before it joined, so what it holds says nothing about the ring.
    pub(crate) fn awaits_fellow(&self) -> bool {
        self.names_another.load(Ordering::Relaxed)
            && self.view.read().roster.iter().nth(1).is_none()
    }

    /// Notes that every seed has turned out to be this node.
    pub(super) fn names_only_itself(&self) {
        self.names_another.store(false, Ordering::Relaxed);
    }

    pub(crate) fn view(&self) -> Arc<View> {
        Arc::clone(&self.view.read())
    }

    /// Merges what a peer has told us. Returns this node's own record if that changed too.
    pub(super) fn merge(&self, members: &[Arc<Member>], now: Timestamp) -> Option<Arc<Member>> {
        let view = self.view();
        if !members.iter().any(|member| view.roster.is_news(member, now)) {
            return None;
        }
        self.edit(now, |me, roster| {
            for member in members.iter().filter(|member| member.id != view.me.id) {
                if roster.is_news(member, now) {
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
        now: Timestamp,
        change: impl FnOnce(&mut Member, &mut Roster),
    ) -> Option<Arc<Member>> {
        let _editing = self.editing.lock();
        let old = self.view();
        let (mut me, mut roster) = (Member::clone(&old.me), old.roster.clone());
        change(&mut me, &mut roster);
        let amended = me != *old.me;
        if amended {
            me.version = me.version.next().max(now);
        }
        let me = Arc::new(me);
        roster.set(Arc::clone(&me));
        roster.prune(now);
        if roster == old.roster {
            return None;
        }

        log_changes(&old.roster, &roster);
        let saved = Saved { identity: self.identity, roster };
        self.store.save_state(&postcard::to_stdvec(&saved).expect("a member list always encodes"));
        *self.view.write() = Arc::new(View::new(saved.roster, Arc::clone(&me), self.replicas));
        self.changed.raise();
        amended.then_some(me)
    }
}

/// The peer addresses of the other members, given what a node passed to [`Store::save_state`].
/// `None` if that node is in no ring.
pub fn fellow_addresses(state: &[u8]) -> Option<Vec<String>> {
    let Saved { identity, roster } = postcard::from_bytes(state).ok()?;
    let id = NodeId::from_bytes(*Digest::of(identity).as_bytes());
    roster.get(id).filter(|me| !me.stage.is_outside())?;
    let fellows = roster.iter().filter(|member| member.id != id && member.stage.is_in_ring());
    Some(fellows.map(|member| member.address.clone()).collect())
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
            Stage::Seeking | Stage::Founding => continue,
            Stage::Joining => "joining",
            Stage::Claiming => continue,
            Stage::Serving => "serving",
            Stage::Leaving => "leaving",
            Stage::Gone => "gone",
        };
        tracing::info!(member = %member.id, address = member.address, "member is {now}");
    }
}
