//! ReDiR on behalf of callers who have no library. It is the client's own code, run over the node,
//! so both see one tree; and each put is admitted as the caller's.

mod follower;
mod roll;
mod watch;

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use keyquay_node::{Caller, Cursor, Put, Query, Remove};
use keyquay_protocol::{Digest, ErrorCode, Key, MAX_PAGE_ENTRIES, Namespace, Secret, Ttl, Value};
use keyquay_redir::{self as redir, Entry, Page, Table, Tree};
use parking_lot::Mutex;

pub(super) use self::roll::{Addresses, Event};
pub(super) use self::watch::{Followers, Watch};
use super::failure::Failure;
use super::session::{Session, page_bytes};

const TREES_A_GENERATION: usize = 2048;

/// The trees of the namespaces in recent use, each of which knows where its lookups tend to end.
/// Forgetting one costs its next lookup a get or two.
#[derive(Clone, Default)]
pub(super) struct Trees(Arc<Mutex<Generations>>);

/// When the young generation is full, the old is dropped, and with it all that were not used since.
#[derive(Default)]
struct Generations {
    young: HashMap<Namespace, Arc<Tree>>,
    old: HashMap<Namespace, Arc<Tree>>,
}

impl Trees {
    pub(super) fn get(&self, namespace: Namespace) -> Arc<Tree> {
        let Generations { young, old } = &mut *self.0.lock();
        if let Some(tree) = young.get(&namespace) {
            return Arc::clone(tree);
        }
        let tree = old.remove(&namespace).unwrap_or_else(|| Tree::new(namespace.clone()).into());
        if young.len() == TREES_A_GENERATION {
            *old = mem::take(young);
        }
        young.insert(namespace, Arc::clone(&tree));
        tree
    }
}

/// The node as ReDiR's table, for one request of one caller.
pub(super) struct Local<'a> {
    session: &'a Session,
    caller: &'a Caller,
    degraded: AtomicBool,
    /// Of the pages that the session holds on its account.
    held_bytes: AtomicUsize,
}

impl<'a> Local<'a> {
    pub(super) fn new(session: &'a Session, caller: &'a Caller) -> Self {
        Self { session, caller, degraded: AtomicBool::new(false), held_bytes: AtomicUsize::new(0) }
    }

    /// Whether any read or write so far has lacked a majority.
    pub(super) fn degraded(&self) -> bool {
        self.degraded.load(Ordering::Relaxed)
    }

    fn note(&self, degraded: bool) {
        self.degraded.fetch_or(degraded, Ordering::Relaxed);
    }
}

impl Table for Local<'_> {
    type Error = Failure;
    type Cursor = Cursor;

    fn forget_pages(&self) {
        self.session.release(self.held_bytes.swap(0, Ordering::Relaxed));
    }

    async fn get(&self, key: Key, cursor: Option<Cursor>) -> Result<Page<Cursor>, Failure> {
        // A node on its own answers without ever waiting, and one request may make hundreds.
        tokio::task::consume_budget().await;
        let query = Query { cursor, limit: MAX_PAGE_ENTRIES, ..Query::new(key) };
        let page = self.session.read_page(self.caller, &query).await?;
        self.held_bytes.fetch_add(page_bytes(&page), Ordering::Relaxed);
        self.note(page.degraded);
        let now = self.session.node().now();
        let entries = page.entries.into_iter().map(|entry| {
            let ttl = Duration::from_secs(entry.ttl(now).into());
            Entry::new(entry.value, entry.secret_hash, ttl)
        });
        Ok(Page::new(entries.collect(), page.cursor, page.degraded))
    }

    async fn put(
        &self,
        key: Key,
        value: Value,
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> Result<Option<Ttl>, Failure> {
        match self.session.node().put(self.caller, Put { key, value, ttl, secret_hash }).await {
            Ok(stored) => {
                self.session.note_write();
                self.note(stored.degraded);
                Ok(Some(ttl.min(self.session.node().config().max_ttl)))
            }
            Err(keyquay_node::Error::Removed { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn remove(&self, key: Key, value: Value, secret: &Secret) -> Result<(), Failure> {
        let (value_hash, secret_hash) = (value.digest(), secret.digest());
        let remove = Remove { key, value_hash, secret_hash, block_for: None };
        self.note(self.session.node().remove(self.caller, remove).await?.degraded);
        self.session.note_write();
        Ok(())
    }
}

impl From<redir::Error<Failure>> for Failure {
    fn from(error: redir::Error<Failure>) -> Self {
        let (code, detail) = match error {
            redir::Error::Table(failure) => return failure,
            redir::Error::Unfinished(cause) => {
                let detail = format!("it was only partly done: {}", Self::from(*cause).problem);
                return Self::new(ErrorCode::OutcomeUnknown, detail);
            }
            redir::Error::Removed => (ErrorCode::Removed, redir::Error::<&str>::Removed),
            _ => (ErrorCode::TooLarge, redir::Error::Flooded),
        };
        Self::new(code, detail.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_new_names_neither_fills_memory_nor_evicts_a_tree_in_use() {
        let trees = Trees::default();
        let tree_of = |name: &str| trees.get(name.parse().unwrap());
        let busy = tree_of("busy");
        for number in 0..5 * TREES_A_GENERATION {
            tree_of(&number.to_string());
            if number % 1000 == 0 {
                assert!(Arc::ptr_eq(&busy, &tree_of("busy")));
            }
        }
        let Generations { young, old } = &*trees.0.lock();
        assert!(young.len() + old.len() <= 2 * TREES_A_GENERATION);
    }
}
