//! What each network, and each client in it, is using now and has used lately.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use keyquay_node::Client;
use tokio::time::Instant;

use super::holds::Held;
use super::turns::Waiter;
use crate::listen::Hangup;

/// Recent work is halved this often, and an idle client is forgotten once none is left.
const HALF_LIFE: Duration = Duration::from_secs(2);

/// With more clients than this, the idle ones are all forgotten at once.
const MAX_REMEMBERED: usize = 16_384;

/// What a call can be made to wait for, or be refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scarce {
    Work,
    Memory,
    UnsentReplies,
    /// These two come with the most that the client may have.
    Streams(usize),
    Sockets(usize),
}

/// Who is charged.
#[derive(Debug, Clone)]
pub(crate) struct Payer {
    pub(super) network: Client,
    pub(super) client: Client,
}

impl From<&Client> for Payer {
    fn from(client: &Client) -> Self {
        Self { network: client.network(), client: client.clone() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Usage {
    /// Units of work under way.
    pub(super) work: usize,
    /// Set aside for the pages that are being read.
    pub(super) reserved_bytes: usize,
    pub(super) held_bytes: usize,
    /// Of replies that have not been sent, and of those expected from the pages being read.
    pub(super) unsent_bytes: usize,
    /// Streams and waits.
    pub(super) streams: usize,
    pub(super) sockets: usize,
}

impl Usage {
    fn change(&mut self, from: Self, to: Self) {
        self.work = self.work + to.work - from.work;
        self.reserved_bytes = self.reserved_bytes + to.reserved_bytes - from.reserved_bytes;
        self.held_bytes = self.held_bytes + to.held_bytes - from.held_bytes;
        self.unsent_bytes = self.unsent_bytes + to.unsent_bytes - from.unsent_bytes;
        self.streams = self.streams + to.streams - from.streams;
        self.sockets = self.sockets + to.sockets - from.sockets;
    }
}

/// One client's.
#[derive(Default)]
pub(super) struct Account {
    pub(super) usage: Usage,
    pub(super) recent_work: usize,
    /// By how much its pages have cost more than was expected, less what they have made up since.
    pub(super) overrun: Option<usize>,
    /// Where its last turn ended, on its network's clock.
    pub(super) finish_tag: u64,
    /// Its key in the network's queue, while it has calls waiting.
    pub(super) place: Option<(u64, u64)>,
    /// These two are by id, and so oldest first.
    pub(super) waiting: BTreeMap<u64, Waiter>,
    pub(super) holds: BTreeMap<u64, (Held, Hangup)>,
}

#[derive(Default)]
pub(super) struct Network {
    pub(super) usage: Usage,
    pub(super) recent_work: usize,
    /// The start tag of the latest turn, in units of work.
    pub(super) clock: u64,
    /// The clients with calls waiting, by start tag and then by arrival.
    pub(super) queue: BTreeMap<(u64, u64), Client>,
    pub(super) latest_page_cost: usize,
    pub(super) is_short_of_memory: bool,
    /// When the deliveries that it has caused will have been paid for.
    pub(super) paid_until: Option<Instant>,
    pub(super) clients: HashMap<Client, Account>,
}

pub(super) struct Accounts {
    pub(super) networks: HashMap<Client, Network>,
    pub(super) total: Usage,
    /// The sum of the weights of the networks with work under way.
    pub(super) working_weight: usize,
    /// Counts up as clients are added, and is exact after each aging.
    clients: usize,
    crowd: usize,
    next_aging: Instant,
}

/// A client's account, beside the figures of its network.
pub(super) struct Entry<'a> {
    pub(super) account: &'a mut Account,
    pub(super) network_usage: &'a mut Usage,
    pub(super) network_recent_work: &'a mut usize,
    pub(super) latest_page_cost: &'a mut usize,
    pub(super) clock: &'a mut u64,
    pub(super) queue: &'a mut BTreeMap<(u64, u64), Client>,
}

impl Accounts {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            networks: HashMap::new(),
            total: Usage::default(),
            working_weight: 0,
            clients: 0,
            crowd: MAX_REMEMBERED,
            next_aging: now + HALF_LIFE,
        }
    }

    pub(super) fn of(&mut self, payer: &Payer) -> Entry<'_> {
        let Network { usage, recent_work, latest_page_cost, clock, queue, clients, .. } =
            self.networks.entry(payer.network.clone()).or_default();
        let account = clients.entry(payer.client.clone()).or_insert_with(|| {
            self.clients += 1;
            Account::default()
        });
        Entry {
            account,
            network_usage: usage,
            network_recent_work: recent_work,
            latest_page_cost,
            clock,
            queue,
        }
    }

    /// Notes that something of `payer`'s that used `from` now uses `to`.
    pub(super) fn change(&mut self, payer: &Payer, from: Usage, to: Usage) {
        let Entry { account, network_usage, .. } = self.of(payer);
        let was_working = network_usage.work > 0;
        account.usage.change(from, to);
        network_usage.change(from, to);
        match (was_working, network_usage.work > 0) {
            (false, true) => self.working_weight += payer.network.weight() as usize,
            (true, false) => self.working_weight -= payer.network.weight() as usize,
            _ => {}
        }
        self.total.change(from, to);
    }

    /// Lets old work count for less, and forgets the clients of whom nothing needs remembering.
    pub(super) fn age(&mut self, now: Instant) {
        let is_crowded = self.clients > self.crowd;
        if now < self.next_aging && !is_crowded {
            return;
        }
        let overdue = now.saturating_duration_since(self.next_aging).div_duration_f32(HALF_LIFE);
        let halve = |work: &mut usize| *work = work.checked_shr(1 + overdue as u32).unwrap_or(0);
        self.networks.retain(|_, network| {
            halve(&mut network.recent_work);
            network.clients.retain(|_, account| {
                halve(&mut account.recent_work);
                let is_busy = account.usage != Usage::default()
                    || !account.waiting.is_empty()
                    || !account.holds.is_empty();
                is_busy || (account.recent_work > 0 && !is_crowded)
            });
            network.clients.shrink_to(2 * network.clients.len());
            !network.clients.is_empty()
        });
        self.clients = self.networks.values().map(|network| network.clients.len()).sum();
        self.crowd = MAX_REMEMBERED.max(2 * self.clients);
        self.next_aging = now + HALF_LIFE;
    }
}
