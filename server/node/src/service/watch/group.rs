//! Waiting on a group. All who do so at one gateway share a mirror of the whole of it.

use std::time::Duration;

use keyquay_protocol::MAX_WAIT;
use tokio::time::Instant;

use super::Until;
use super::mirror::Mirror;
use super::topics::Scope;
use crate::model::Error;
use crate::service::{Caller, GroupPage, GroupQuery, Service};

impl Service {
    /// Gets a page of a group as soon as `until` is met, or as it is after `wait`.
    pub async fn wait_for_group(
        &self,
        caller: &Caller,
        query: &GroupQuery,
        until: Until,
        wait: Duration,
    ) -> Result<GroupPage, Error> {
        let deadline = Instant::now() + wait.min(MAX_WAIT);
        let is_met = |mirror: &mut Mirror| match until {
            Until::AtLeast(count) => Ok(mirror.group_has_at_least(count, query, self.now())),
            Until::DiffersFrom(after) => match mirror.group_version(query, self.now()) {
                (version, true) if version == after => Err(Error::TooLargeToWait),
                (version, _) => Ok(version != after),
            },
        };
        let page = |mirror: &mut Mirror| mirror.group_page(query, self.now());
        match self.wait(caller, (query.key, Scope::Group), deadline, is_met, page).await? {
            Some(page) => Ok(page),
            None => Box::pin(self.list_group(caller, query)).await,
        }
    }
}
