//! What is wrong, by one set of [`rules`].
//!
//! The dashboard, `/v1/status`, the log and the metric on which the alerts rest all show what
//! those find, so they cannot disagree.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keyquay_node::Outlook;
use keyquay_protocol::NodeId;
use keyquay_protocol::json::{Census, Concern};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub(super) use self::rules::RULES;
use super::Admin;
use super::history::Sample;
use super::overview::Audience;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A concern is logged once it has been found so many times running, which a start's are not.
const CHECKS_BEFORE_LOGGING: u32 = 5;

/// How long the loss of a canary's value is reported.
const LOSS_REMEMBERED: Duration = Duration::from_secs(3600);

/// All that the rules may look at.
#[derive(Default)]
pub(super) struct Facts {
    pub(super) outlook: Outlook,
    pub(super) census: Option<Census>,
    pub(super) not_ready: Option<String>,
    audience: Audience,
    now_secs: u64,
    replicas: usize,
    has_leader: bool,
    /// Of the last quarter of a minute.
    traffic: Vec<Sample>,
    /// The part of the memory for connections, requests and watches that is in use.
    memory_used: f64,
    has_lately_lost_a_value: bool,
    tokens_fault: Option<String>,
}

impl Facts {
    /// The worst first.
    pub(super) fn concerns(&self) -> Vec<Concern> {
        let found = RULES.iter().filter_map(|rule| {
            let text = (rule.check)(self)?;
            Some(Concern { rule: rule.name.to_owned(), critical: rule.is_critical, text })
        });
        found.collect()
    }

    /// Such as "Member 1a2b3c4d is" or, for the operator, "Members 1a2b3c4d (node1:5850) and ... are".
    /// `None` for nobody.
    fn subject(&self, ids: impl IntoIterator<Item = NodeId>) -> Option<String> {
        let name = |id: NodeId| {
            let member = self.outlook.members.iter().find(|member| member.id == id);
            match member.filter(|it| self.audience == Audience::Operator && !it.address.is_empty())
            {
                Some(member) => format!("{id:.8} ({})", member.address),
                None => format!("{id:.8}"),
            }
        };
        listed("Member", ids.into_iter().map(name))
    }
}

/// Such as "Zone a is" or "Zones a and b are". `None` for no names.
fn listed(noun: &str, names: impl IntoIterator<Item = String>) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let mut rest = names.into_iter();
    let mut names: Vec<String> = rest.by_ref().take(MOST_NAMED).collect();
    names.extend(Some(rest.count()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    Some(match names.split_last()? {
        (only, []) => format!("{noun} {only} is"),
        (last, others) => format!("{noun}s {} and {last} are", others.join(", ")),
    })
}

/// The canary's count of lost values, and when it last rose. It falls if a new leader starts afresh.
#[derive(Default)]
pub(super) struct Losses(Mutex<(Option<u64>, Option<Instant>)>);

impl Losses {
    fn has_lately_risen(&self, count: Option<u64>) -> bool {
        let (last_count, rose_at) = &mut *self.0.lock();
        if let Some(count) = count
            && last_count.replace(count).is_some_and(|last| count > last)
        {
            *rose_at = Some(Instant::now());
        }
        rose_at.is_some_and(|at| at.elapsed() < LOSS_REMEMBERED)
    }
}

impl Admin {
    pub(super) fn facts(&self, audience: Audience) -> Facts {
        let Self { node, gateway, .. } = self;
        let census = node.census();
        let lost = census.as_ref().and_then(|census| Some(census.canary.as_ref()?.lost));
        Facts {
            outlook: node.outlook(),
            not_ready: gateway.readiness().err().map(|failure| failure.problem.detail),
            audience,
            now_secs: node.now().as_secs(),
            replicas: node.config().replicas,
            has_leader: node.status().leader.is_some(),
            traffic: self.history.latest(Duration::from_secs(15)),
            memory_used: gateway.scheduler.fullness(),
            has_lately_lost_a_value: self.losses.has_lately_risen(lost),
            tokens_fault: gateway.access.tokens_fault(),
            census,
        }
    }

    /// Keeps `/v1/status` and the log up to date, until the listeners close.
    pub(crate) async fn watch_health(self: Arc<Self>) {
        let mut times_found = BTreeMap::<String, u32>::new();
        while !self.closing.is_cancelled() {
            let mut facts = self.facts(Audience::Anyone);
            *self.gateway.concerns.write() = facts.concerns();
            facts.audience = Audience::Operator;

            let mut earlier = std::mem::take(&mut times_found);
            for Concern { rule, text, .. } in facts.concerns() {
                let times = earlier.remove(&rule).unwrap_or(0).saturating_add(1);
                if times == CHECKS_BEFORE_LOGGING {
                    tracing::warn!(rule, "{text}");
                }
                times_found.insert(rule, times);
            }
            for (rule, _) in earlier.iter().filter(|(_, times)| **times >= CHECKS_BEFORE_LOGGING) {
                tracing::info!(rule, "a concern is over");
            }
            self.closing.run_until_cancelled(sleep(CHECK_INTERVAL)).await;
        }
    }
}
