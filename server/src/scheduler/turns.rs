//! Who works next.
//!
//! Each network may have a *window* of work under way, in proportion to its weight. All that is
//! under way shares the same processors and links, so the networks' rates follow their windows, and
//! a network that asks for little finds little ahead of it. No network waits for another's work.
//! Within a network, clients take their turns by start-time fair queuing.

use std::collections::VecDeque;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use keyquay_node::Client;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::accounts::{Accounts, Entry, Payer, Scarce, Usage};

/// A unit of work is one small call, or this many bytes of a reply.
pub(crate) const BYTES_PER_UNIT: usize = 16 << 10;

/// About two full pages, or two milliseconds.
const WINDOW_PER_CORE: usize = 64;

/// However many networks are at work, each may have this many small calls under way, or one page.
const MIN_WINDOW: usize = 32;

/// A client that has the node to itself delays nobody, and its peers may be far away.
const LONE_WINDOW_FACTOR: usize = 4;

/// How long after another client's call the node still counts as shared.
const SHARED_FOR: Duration = Duration::from_secs(10);

/// A client's first page is taken to be a full one, or like its network's last if that cost more.
const FIRST_ESTIMATE: usize = 40;
const MAX_ESTIMATE: usize = 128;
const MAX_OVERRUN: usize = 1024;

/// A call of this cost, or a network with this much recent work, can keep others waiting.
const HEAVY_CALL: usize = 8;
const HEAVY_NETWORK: usize = 2000;

/// Past these, for each share, a large page is not read until earlier replies have been taken.
const MAX_UNSENT_BYTES_PER_CLIENT: usize = 8 << 20;
const MAX_UNSENT_BYTES_PER_NETWORK: usize = 16 << 20;

/// How many of the networks that have waited longest for memory are searched for the lightest.
const NETWORKS_SEARCHED: usize = 16;

/// What a turn is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    /// Work whose cost is known.
    Units(usize),
    /// A read that may take this much memory, and whose cost is known only afterwards.
    Page { most_bytes: usize },
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Grant {
    pub(super) usage: Usage,
    /// It should let the runtime look for other clients' requests first.
    pub(super) gives_way: bool,
}

pub(super) struct Waiter {
    task: Task,
    grant: oneshot::Sender<Grant>,
}

pub(super) struct Turns {
    window: usize,
    max_reserved_bytes: usize,
    last_client: Option<Client>,
    shared_until: Option<Instant>,
    /// The networks whose next call waits for memory, longest first.
    short_of_memory: VecDeque<Client>,
    pub(super) waiting: usize,
    pub(super) delayed: u64,
}

impl Turns {
    pub(super) fn new(cores: usize, max_reserved_bytes: usize) -> Self {
        Self {
            window: WINDOW_PER_CORE * cores,
            max_reserved_bytes,
            last_client: None,
            shared_until: None,
            short_of_memory: VecDeque::new(),
            waiting: 0,
            delayed: 0,
        }
    }

    /// A turn at once, if nobody with a claim to go first is waiting.
    pub(super) fn try_grant(
        &mut self,
        accounts: &mut Accounts,
        payer: &Payer,
        task: Task,
        now: Instant,
    ) -> Option<Grant> {
        match self.last_client.replace(payer.client.clone()) {
            Some(last) if last != payer.client => self.shared_until = Some(now + SHARED_FOR),
            _ => _ = self.shared_until.take_if(|until| *until < now),
        }
        let (total, working_weight) = (accounts.total, accounts.working_weight);
        let entry = accounts.of(payer);
        let usage = price(&entry, task);
        let is_first = entry.queue.is_empty()
            && (usage.reserved_bytes == 0 || self.short_of_memory.is_empty());
        if !is_first || self.judge(&entry, payer, usage, total, working_weight).is_some() {
            return None;
        }
        let grant = self.begin(entry, usage);
        accounts.change(payer, Usage::default(), usage);
        Some(grant)
    }

    pub(super) fn enqueue(
        &mut self,
        accounts: &mut Accounts,
        payer: &Payer,
        id: u64,
        task: Task,
    ) -> oneshot::Receiver<Grant> {
        let (grant, granted) = oneshot::channel();
        let mut entry = accounts.of(payer);
        entry.account.waiting.insert(id, Waiter { task, grant });
        if entry.account.place.is_none() {
            requeue(&mut entry, payer);
        }
        self.waiting += 1;
        self.dispatch(accounts, payer);
        self.delayed += u64::from(granted.is_empty());
        granted
    }

    /// Takes a call out of the queue, if it is still there.
    pub(super) fn dequeue(&mut self, accounts: &mut Accounts, payer: &Payer, id: u64) {
        let mut entry = accounts.of(payer);
        if entry.account.waiting.remove(&id).is_some() {
            self.waiting -= 1;
            if entry.account.waiting.is_empty() {
                requeue(&mut entry, payer);
            }
        }
    }

    /// Grants the turns that have become possible now that `payer`'s usage has changed.
    pub(super) fn dispatch(&mut self, accounts: &mut Accounts, payer: &Payer) {
        if self.waiting == 0 {
            return;
        }
        while self.grant_next(accounts, &payer.network, self.short_of_memory.is_empty()).is_ok() {}
        while let Some(network) = self.lightest_short_of_memory(accounts) {
            match self.grant_next(accounts, &network, true) {
                Ok(()) => while self.grant_next(accounts, &network, false).is_ok() {},
                Err(Scarce::Memory) => {
                    // It keeps its place at the front.
                    self.short_of_memory.rotate_right(1);
                    return;
                }
                Err(_) => {}
            }
        }
    }

    /// What keeps `task` from being done now, if anything does.
    pub(super) fn obstacle(
        &self,
        accounts: &mut Accounts,
        payer: &Payer,
        task: Task,
    ) -> Option<Scarce> {
        let (total, working_weight) = (accounts.total, accounts.working_weight);
        let entry = accounts.of(payer);
        self.judge(&entry, payer, price(&entry, task), total, working_weight)
    }

    fn judge(
        &self,
        Entry { account, network_usage, .. }: &Entry<'_>,
        payer: &Payer,
        wanted: Usage,
        total: Usage,
        working_weight: usize,
    ) -> Option<Scarce> {
        let weight = payer.network.weight() as usize;
        let window = match self.shared_until {
            Some(_) => weight * (self.window / working_weight.max(1)).max(MIN_WINDOW),
            None => self.window * LONE_WINDOW_FACTOR,
        };
        // The first always fits, so that nothing is too large ever to be done.
        let exceeds = |used, more, limit| used > 0 && more > 0 && used + more > limit;
        let is_unsent =
            |used: &Usage, limit| exceeds(used.unsent_bytes, wanted.unsent_bytes, limit);
        if is_unsent(&account.usage, weight * MAX_UNSENT_BYTES_PER_CLIENT)
            || is_unsent(network_usage, weight * MAX_UNSENT_BYTES_PER_NETWORK)
        {
            Some(Scarce::UnsentReplies)
        } else if exceeds(network_usage.work, wanted.work, window) {
            Some(Scarce::Work)
        } else if exceeds(total.reserved_bytes, wanted.reserved_bytes, self.max_reserved_bytes) {
            Some(Scarce::Memory)
        } else {
            None
        }
    }

    /// Grants the next turn of `network`, passing over clients that do not take their replies.
    fn grant_next(
        &mut self,
        accounts: &mut Accounts,
        network: &Client,
        may_reserve: bool,
    ) -> Result<(), Scarce> {
        let mut passed = Unbounded;
        loop {
            let members = accounts.networks.get(network).ok_or(Scarce::Work)?;
            let mut queue = members.queue.range((passed, Unbounded));
            let (&place, client) = queue.next().ok_or(Scarce::Work)?;
            let oldest = members.clients[client].waiting.first_key_value();
            let task = oldest.expect("a client in the queue has a call waiting").1.task;
            let payer = Payer { network: network.clone(), client: client.clone() };
            let must_wait = matches!(task, Task::Page { .. }) && !may_reserve;
            match self.obstacle(accounts, &payer, task).or(must_wait.then_some(Scarce::Memory)) {
                None => {
                    self.grant_oldest(accounts, &payer);
                    return Ok(());
                }
                Some(Scarce::UnsentReplies) => passed = Excluded(place),
                Some(Scarce::Memory) => {
                    let members = accounts.networks.entry(payer.network).or_default();
                    if !std::mem::replace(&mut members.is_short_of_memory, true) {
                        self.short_of_memory.push_back(network.clone());
                    }
                    return Err(Scarce::Memory);
                }
                Some(scarce) => return Err(scarce),
            }
        }
    }

    fn grant_oldest(&mut self, accounts: &mut Accounts, payer: &Payer) {
        let entry = accounts.of(payer);
        let Some((_, waiter)) = entry.account.waiting.pop_first() else { return };
        self.waiting -= 1;
        let usage = price(&entry, waiter.task);
        // A waiter leaves the queue before it drops its end, so this cannot fail.
        waiter.grant.send(self.begin(entry, usage)).ok();
        accounts.change(payer, Usage::default(), usage);
        requeue(&mut accounts.of(payer), payer);
    }

    fn begin(&self, entry: Entry<'_>, usage: Usage) -> Grant {
        let Entry { account, network_recent_work, clock, .. } = entry;
        *clock = account.finish_tag.max(*clock);
        account.finish_tag = *clock + usage.work as u64;
        account.recent_work += usage.work;
        *network_recent_work += usage.work;
        let is_crowding = self.shared_until.is_some() && *network_recent_work > HEAVY_NETWORK;
        Grant { usage, gives_way: is_crowding || usage.work >= HEAVY_CALL }
    }

    fn lightest_short_of_memory(&mut self, accounts: &mut Accounts) -> Option<Client> {
        let reserved = |(_, network): &(usize, &Client)| {
            let members = accounts.networks.get(*network);
            members.map_or(0, |members| members.usage.reserved_bytes) / network.weight() as usize
        };
        let longest = self.short_of_memory.iter().take(NETWORKS_SEARCHED);
        let (index, _) = longest.enumerate().min_by_key(reserved)?;
        let network = self.short_of_memory.remove(index)?;
        if let Some(members) = accounts.networks.get_mut(&network) {
            members.is_short_of_memory = false;
        }
        Some(network)
    }
}

/// What `task` is expected to use.
fn price(Entry { account, latest_page_cost, .. }: &Entry<'_>, task: Task) -> Usage {
    match task {
        Task::Units(work) => Usage { work, ..Usage::default() },
        Task::Page { most_bytes } => {
            let work = account
                .overrun
                .unwrap_or(FIRST_ESTIMATE.max(**latest_page_cost))
                .clamp(1, MAX_ESTIMATE);
            let units = if account.overrun.is_some() { work } else { MAX_ESTIMATE };
            let unsent_bytes = (units - 1) * BYTES_PER_UNIT;
            Usage { work, reserved_bytes: most_bytes, unsent_bytes, ..Usage::default() }
        }
    }
}

/// Charges a page what it has cost instead of its `estimate`, and learns from the difference. The
/// estimate falls by only one unit a page, so a few small pages do not buy a rush of large ones.
pub(super) fn settle(entry: Entry<'_>, estimate: usize, cost: usize) {
    let Entry { account, network_recent_work, latest_page_cost, .. } = entry;
    *latest_page_cost = cost;
    account.overrun = Some(match account.overrun {
        None => cost,
        Some(overrun) if cost < estimate => (overrun - 1).max(cost),
        Some(overrun) => (overrun + cost - estimate).min(MAX_OVERRUN),
    });
    account.finish_tag = (account.finish_tag + cost as u64).saturating_sub(estimate as u64);
    for recent_work in [&mut account.recent_work, network_recent_work] {
        *recent_work = (*recent_work + cost).saturating_sub(estimate);
    }
}

/// Puts a client where its next call belongs in its network's queue, or takes it out.
fn requeue(Entry { account, clock, queue, .. }: &mut Entry<'_>, payer: &Payer) {
    if let Some(place) = account.place {
        queue.remove(&place);
    }
    account.place = account.waiting.keys().next().map(|&id| (account.finish_tag.max(**clock), id));
    queue.extend(account.place.map(|place| (place, payer.client.clone())));
}
