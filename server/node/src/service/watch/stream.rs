//! A watch: a key's values, and then the changes to them.

use std::sync::Arc;

use keyquay_protocol::Key;

use super::Event;
use super::topics::{Scope, Subscription};
use crate::cluster::RingClock;
use crate::host::Clock as _;
use crate::model::Error;
use crate::service::{Caller, Service};

/// A key's values, and then the changes to them.
pub struct Watch {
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
        let subscription = self.topics.subscribe(caller, key, Scope::Values)?;
        let began = subscription.until(|mirror| Ok(Some(mirror.last_change()))).await?;
        let (began, clock) = (began.ok_or(Error::Unavailable)?, Arc::clone(&self.clock));
        Ok(Watch { subscription: Some(subscription), clock, began, told: 0, is_ready: false })
    }
}

impl Watch {
    /// The next event. The watch ends after an error, and when the node shuts down. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event, Error>> {
        let Self { subscription, clock, began, told, is_ready } = self;
        let next = subscription.as_ref()?.until(|mirror| {
            Ok(match mirror.change_after(*told, *began, clock.now())? {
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
