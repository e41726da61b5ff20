//! Who is watching or waiting on what, at this gateway.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keyquay_protocol::{Key, MAX_PAGE_ENTRIES};
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::mirror::Mirror;
use crate::host::Signal;
use crate::model::{
    Client, Consistency, Cursor, EntryId, Error, MAX_WATCHED_VALUES, Order, PageShape, Selection,
};
use crate::service::Caller;
use crate::wire::RowChanged;

/// Which of a key's rows a topic mirrors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    /// All its plain values.
    Values,
    /// One page of them, where that is all that a waiter needs of a larger key.
    Page {
        after: Option<Cursor>,
        order: Order,
        limit: usize,
    },
    Row(EntryId),
    /// All the entries of its group.
    Group,
}

impl Scope {
    /// `None` for all the plain values.
    pub(super) fn selection(self) -> Option<Selection> {
        let shape = PageShape::Modern;
        match self {
            Self::Values => None,
            Self::Page { after, order, limit } => {
                Some(Selection::Page { after, order, limit, shape })
            }
            Self::Row(entry) => Some(Selection::row(entry)),
            Self::Group => Some(Selection::Group { after: None, limit: MAX_PAGE_ENTRIES }),
        }
    }

    /// Whether the row is one of those mirrored or, for a page, might be.
    fn covers(self, entry: EntryId) -> bool {
        match self {
            Self::Values | Self::Page { .. } => matches!(entry, EntryId::Plain { .. }),
            Self::Row(row) => row == entry,
            Self::Group => entry.writer().is_some(),
        }
    }
}

type TopicId = (Key, Scope, Consistency);

#[derive(Default)]
pub(crate) struct Topics {
    registry: RwLock<Registry>,
    ended: AtomicBool,
    /// Raised when there are new topics for the reader.
    pub(super) opened: Signal,
}

#[derive(Default)]
struct Registry {
    topics: BTreeMap<TopicId, Arc<Topic>>,
    unread: Vec<Arc<Topic>>,
    by_client: HashMap<Client, usize>,
    watchers: usize,
}

/// What the watchers of one key share.
pub(super) struct Topic {
    pub key: Key,
    pub scope: Scope,
    pub consistency: Consistency,
    pub state: Mutex<State>,
    /// Raised for the reader when there is work, or no more subscribers.
    pub work_added: Signal,
    /// Raised for the subscribers after each of the reader's rounds.
    pub changed: Signal,
}

#[derive(Default)]
pub(super) struct State {
    pub mirror: Mirror,
    pub work: Work,
    /// How many of the reader's rounds have begun, and how many have ended.
    pub begun: u64,
    pub ended: u64,
    /// Values that have been read, and are not in the mirror yet.
    pub loading_bytes: usize,
    /// Once set, the topic is over.
    pub error: Option<Error>,
    pub subscribers: usize,
}

/// What the reader's next round has to do.
#[derive(Default)]
pub(super) struct Work {
    /// Rows that may have changed, each with the fingerprint that all its hints gave, if they agree.
    pub rows: BTreeMap<EntryId, Option<u64>>,
    /// Have the replicas check the mirror.
    pub check: bool,
    pub read_all: bool,
}

/// Counts as one of a client's watchers, until it is dropped.
pub struct Permit {
    topics: Arc<Topics>,
    client: Client,
}

/// Keeps a topic open, until it is dropped.
pub(super) struct Subscription {
    topics: Arc<Topics>,
    pub topic: Arc<Topic>,
    /// The first round after which the mirror has every write made before the last check.
    first_round: u64,
    permit: Option<Permit>,
}

impl Topics {
    pub(super) fn subscribe(
        self: &Arc<Self>,
        caller: &Caller,
        key: Key,
        scope: Scope,
    ) -> Result<Subscription, Error> {
        let permit = self.take_permit(caller)?;
        let mut subscription = self.share(key, scope, caller.consistency);
        subscription.permit = Some(permit);
        Ok(subscription)
    }

    pub(super) fn take_permit(self: &Arc<Self>, caller: &Caller) -> Result<Permit, Error> {
        let registry = &mut *self.registry.write();
        let open = registry.by_client.entry(caller.client.clone()).or_default();
        if *open >= caller.client.most_watches() {
            return Err(Error::TooManyWatchers(*open));
        }
        *open += 1;
        registry.watchers += 1;
        Ok(Permit { topics: Arc::clone(self), client: caller.client.clone() })
    }

    /// A subscription that counts against no client.
    pub(super) fn share(
        self: &Arc<Self>,
        key: Key,
        scope: Scope,
        consistency: Consistency,
    ) -> Subscription {
        let (registry, consistency) = (&mut *self.registry.write(), consistency.for_surveying());
        let shared = registry.topics.get(&(key, scope, consistency));
        let topic =
            shared.filter(|it| it.state.lock().error.is_none()).cloned().unwrap_or_else(|| {
                let work = Work { read_all: true, ..Work::default() };
                let (state, work_added, changed) = (
                    Mutex::new(State { work, ..State::default() }),
                    Signal::default(),
                    Signal::default(),
                );
                let topic = Arc::new(Topic { key, scope, consistency, state, work_added, changed });
                registry.topics.insert((key, scope, consistency), Arc::clone(&topic));
                registry.unread.push(Arc::clone(&topic));
                self.opened.raise();
                topic
            });
        let first_round = topic.add_work(|state| {
            state.subscribers += 1;
            state.ask_for_check()
        });
        Subscription { topics: Arc::clone(self), topic, first_round, permit: None }
    }

    /// Takes a replica's word that a row has changed.
    pub(crate) fn hint(&self, &RowChanged { key, entry, fingerprint }: &RowChanged) {
        for topic in self.registry.read().of(key) {
            match topic.scope {
                _ if entry == EntryId::Block => topic.add_work(|state| state.work.check = true),
                scope if !scope.covers(entry) => {}
                Scope::Page { .. } => topic.add_work(|state| state.work.read_all = true),
                Scope::Values | Scope::Row(_) | Scope::Group => {
                    topic.add_work(|State { work, .. }| {
                        work.read_all |= work.rows.len() > MAX_WATCHED_VALUES;
                        if !work.read_all {
                            let said = work.rows.entry(entry).or_insert(Some(fingerprint));
                            *said = said.filter(|said| *said == fingerprint);
                        }
                    });
                }
            }
        }
    }

    pub(super) fn all(&self) -> Vec<Arc<Topic>> {
        self.registry.read().topics.values().cloned().collect()
    }

    pub(super) fn take_unread(&self) -> Vec<Arc<Topic>> {
        std::mem::take(&mut self.registry.write().unread)
    }

    pub(super) fn watchers(&self) -> usize {
        self.registry.read().watchers
    }

    pub(super) fn bytes_of(&self, key: Key) -> usize {
        let bytes = |state: MutexGuard<'_, State>| state.mirror.bytes() + state.loading_bytes;
        self.registry.read().of(key).map(|topic| bytes(topic.state.lock())).sum()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Ordering::SeqCst)
    }

    pub(super) fn end(&self) {
        self.ended.store(true, Ordering::SeqCst);
        self.all().iter().for_each(|topic| topic.changed.raise());
    }
}

impl Registry {
    fn of(&self, key: Key) -> impl Iterator<Item = &Arc<Topic>> {
        let from_first = self.topics.range((key, Scope::Values, Consistency::Quorum)..);
        from_first.map(|(_, topic)| topic).take_while(move |topic| topic.key == key)
    }
}

impl Topic {
    pub(super) fn add_work<T>(&self, add: impl FnOnce(&mut State) -> T) -> T {
        let added = add(&mut self.state.lock());
        self.work_added.raise();
        added
    }
}

impl State {
    /// Gives the round that will do the check.
    fn ask_for_check(&mut self) -> u64 {
        self.work.check = true;
        self.begun + 1
    }
}

impl Work {
    /// The rows to read, given that the mirror may have caught up with a hint meanwhile.
    pub(super) fn stale_rows(&self, mirror: &Mirror) -> BTreeSet<EntryId> {
        self.rows
            .iter()
            .filter(|(id, print)| print.is_none_or(|print| !mirror.has(**id, print)))
            .map(|(id, _)| *id)
            .collect()
    }
}

impl Subscription {
    /// Has the mirror count as untrue until the replicas have checked it again.
    pub(super) fn check(&mut self) {
        self.first_round = self.topic.add_work(State::ask_for_check);
    }

    /// Shows `look` the mirror, as soon as it is true and after each change, until that gives
    /// something. Gives `None` if the node shuts down first. Cancel-safe.
    pub(super) async fn until<T>(
        &self,
        mut look: impl FnMut(&mut Mirror) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        loop {
            let seen = self.topic.changed.count();
            if let Some(found) = self.look(&mut look)?.transpose()?.flatten() {
                return Ok(Some(found));
            }
            if self.topics.has_ended() {
                return Ok(None);
            }
            self.topic.changed.after(seen).await;
        }
    }

    /// Shows `look` the mirror, if it is true yet.
    pub(super) fn look<T>(&self, look: impl FnOnce(&mut Mirror) -> T) -> Result<Option<T>, Error> {
        let state = &mut *self.topic.state.lock();
        state.error.clone().map_or(Ok(()), Err)?;
        Ok((state.ended >= self.first_round).then(|| look(&mut state.mirror)))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let registry = &mut *self.topics.registry.write();
        registry.watchers -= 1;
        if let Some(open) = registry.by_client.get_mut(&self.client) {
            *open -= 1;
            if *open == 0 {
                registry.by_client.remove(&self.client);
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let registry = &mut *self.topics.registry.write();
        let Topic { key, scope, consistency, state, work_added, .. } = &*self.topic;
        let mut state = state.lock();
        state.subscribers -= 1;
        if state.subscribers == 0 {
            work_added.raise();
            let id = (*key, *scope, *consistency);
            if registry.topics.get(&id).is_some_and(|topic| Arc::ptr_eq(topic, &self.topic)) {
                registry.topics.remove(&id);
            }
        }
    }
}
