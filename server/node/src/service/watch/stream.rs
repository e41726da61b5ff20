//! A watch: a key's values, and then the changes to them.

use std::sync::Arc;

use keyquay_protocol::{GroupRecord, Key, PublicKey};

use super::Event;
use super::topics::{Scope, Subscription};
use crate::cluster::RingClock;
use crate::host::Clock as _;
use crate::model::{Error, Row, Timestamp};
use crate::service::{Caller, Entry, Service};

/// A key's values or a group's entries, and then the changes to them.
pub struct Watch<T = Entry> {
    show: fn(&Row, Timestamp) -> Option<T>,
    /// `None` once it has failed.
    subscription: Option<Subscription>,
    clock: Arc<RingClock>,
    /// The numbers of the mirror's last change when the watch began, and of the last one told.
    began: u64,
    told: u64,
    is_ready: bool,
}

impl Service {
    /// Starts to watch `key`.
    pub async fn watch(&self, caller: &Caller, key: Key) -> Result<Watch, Error> {
        self.start_watch(caller, (key, Scope::Values), Entry::of).await
    }

    /// Starts to watch the group `key` of `owner`.
    pub async fn watch_group(
        &self,
        caller: &Caller,
        owner: PublicKey,
        key: Key,
    ) -> Result<Watch<GroupRecord>, Error> {
        let topic = (Key::of_signed(owner, key), Scope::Group);
        self.start_watch(caller, topic, |row, _| row.as_group_record().cloned()).await
    }

    async fn start_watch<T>(
        &self,
        caller: &Caller,
        (key, scope): (Key, Scope),
        show: fn(&Row, Timestamp) -> Option<T>,
    ) -> Result<Watch<T>, Error> {
        let subscription = self.topics.subscribe(caller, key, scope)?;
        let began = subscription.until(|mirror| Ok(Some(mirror.last_change()))).await?;
        let (began, clock) = (began.ok_or(Error::Unavailable)?, Arc::clone(&self.clock));
        Ok(Watch { show, subscription: Some(subscription), clock, began, told: 0, is_ready: false })
    }
}

impl<T> Watch<T> {
    /// The next event. The watch ends after an error, and when the node shuts down. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event<T>, Error>> {
        let Self { show, subscription, clock, began, told, is_ready } = self;
        let next = subscription.as_ref()?.until(|mirror| {
            Ok(match mirror.change_after(*told, *began, |row| show(row, clock.now()))? {
                Some((number, event)) if *is_ready || number <= *began => {
                    *told = number;
                    Some(event)
                }
                _ if *is_ready => None,
                _ => {
                    (*told, *is_ready) = (*began, true);
                    Some(Event::Ready)
                }
            })
        });
        next.await.inspect_err(|_| *subscription = None).transpose()
    }
}
