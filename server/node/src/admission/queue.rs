//! Whose turn it is: networks take turns, and within each network its clients do.
//!
//! With one level, whoever could mint addresses would starve the rest, because every newcomer gets
//! a head start. With two, new addresses only divide their own network's share.
//!
//! A client stands in its network's line exactly while it has puts waiting, and a network in the
//! top line while it has such a client. A network is remembered as long as one of its clients is.

use std::collections::{HashMap, VecDeque};

use super::shares::{self, Usage};
use super::terms::Commitment;
use super::turns::{Flow, Turns};
use crate::model::{Client, Name, Network, Ranking, Timestamp};

pub(super) const MAX_CLIENTS: usize = 16_384;
pub(super) const MAX_WAITING: usize = 4096;
pub(super) const MAX_WAITING_PER_NETWORK: usize = 1024;
pub(super) const MAX_WAITING_PER_CLIENT: usize = 256;

/// Names one waiting put.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Ticket {
    pub(super) client: Client,
    serial: u64,
}

struct Waiting<P> {
    ticket: Ticket,
    commitment: Commitment,
    put: P,
}

struct ClientState<P> {
    flow: Flow,
    /// Oldest first.
    waiting: VecDeque<Waiting<P>>,
    waiting_commitment: Commitment,
    usage: Usage,
}

#[derive(Default)]
struct NetworkState {
    flow: Flow,
    turns: Turns<Name>,
    clients: usize,
    waiting: usize,
}

/// Waiting puts, each a `P`, and the memory of who has had how much.
pub(super) struct FairQueue<P> {
    /// The head start of an idle flow, and what a client may have waiting for each of its shares.
    allowance: Commitment,
    turns: Turns<Network>,
    networks: HashMap<Network, NetworkState>,
    clients: HashMap<Name, ClientState<P>>,
    waiting: usize,
    next_serial: u64,
}

impl<P> FairQueue<P> {
    pub(super) fn new(allowance: Commitment) -> Self {
        Self {
            allowance,
            turns: Turns::default(),
            networks: HashMap::new(),
            clients: HashMap::new(),
            waiting: 0,
            next_serial: 0,
        }
    }

    pub(super) fn set_allowance(&mut self, allowance: Commitment) {
        self.allowance = allowance;
    }

    pub(super) fn len(&self) -> usize {
        self.waiting
    }

    /// Whether `client` may add a put of this `commitment` to those it has waiting. Its first
    /// always may.
    pub(super) fn may_wait(&self, client: &Client, commitment: Commitment) -> bool {
        let allowance = self.allowance.saturating_mul(client.weight().into());
        self.clients.get(&client.name).is_none_or(|state| {
            state.waiting.is_empty()
                || state.waiting.len() < MAX_WAITING_PER_CLIENT
                    && state.waiting_commitment + commitment <= allowance
        })
    }

    pub(super) fn push(&mut self, client: &Client, commitment: Commitment, put: P) -> Ticket {
        let ticket = Ticket { client: client.clone(), serial: self.next_serial };
        self.next_serial += 1;
        self.waiting += 1;
        let allowance = self.allowance;
        let (turns, network, state) = self.remember(&client.name);
        state.waiting.push_back(Waiting { ticket: ticket.clone(), commitment, put });
        state.waiting_commitment += commitment;
        network.waiting += 1;
        network.turns.join(&mut state.flow, client.name.clone(), allowance);
        turns.join(&mut network.flow, client.name.network(), allowance);
        ticket
    }

    /// The put whose turn it is.
    pub(super) fn first(&self) -> Option<(&Ticket, &P)> {
        let network = &self.networks[self.turns.first()?];
        let waiting = self.clients[network.turns.first()?].waiting.front()?;
        Some((&waiting.ticket, &waiting.put))
    }

    /// The put that must go, if one by `newcomer` has made the queue too long. It is the one
    /// furthest from its turn, so that filling the queue keeps no lighter client out.
    pub(super) fn surplus(&self, newcomer: &Client) -> Option<&Ticket> {
        let mut network = self.networks.get(&newcomer.name.network())?;
        if network.waiting <= MAX_WAITING_PER_NETWORK {
            network = &self.networks[self.turns.last().filter(|_| self.waiting > MAX_WAITING)?];
        }
        Some(&self.clients[network.turns.last()?].waiting.back()?.ticket)
    }

    /// Takes a put out of the queue, if it is still there, and charges nothing.
    pub(super) fn remove(&mut self, ticket: &Ticket) -> Option<P> {
        let state = self.clients.get_mut(&ticket.client.name)?;
        let network = self.networks.get_mut(&ticket.client.name.network())?;
        let index = state.waiting.binary_search_by_key(&ticket.serial, |w| w.ticket.serial).ok()?;
        let removed = state.waiting.remove(index)?;
        state.waiting_commitment -= removed.commitment;
        network.waiting -= 1;
        self.waiting -= 1;
        if state.waiting.is_empty() {
            state.waiting.shrink_to_fit();
            network.turns.leave(&mut state.flow);
        }
        if network.waiting == 0 {
            self.turns.leave(&mut network.flow);
        }
        Some(removed.put)
    }

    /// Records that `client` was given `commitment`. Call it before removing a put that waited.
    pub(super) fn charge(&mut self, client: &Client, commitment: Commitment, now: Timestamp) {
        let allowance = self.allowance;
        let cost = commitment.div_ceil(client.weight().into());
        let (turns, network, state) = self.remember(&client.name);
        turns.charge(&mut network.flow, cost, allowance);
        network.turns.charge(&mut state.flow, cost, allowance);
        state.usage.add(commitment, now);
    }

    pub(super) fn count_refusal(&mut self, client: &Client) {
        let (.., state) = self.remember(&client.name);
        state.usage.refused += 1;
    }

    /// Roughly how much the node must give out before `client` has been given all that it has
    /// waiting, and `more`.
    pub(super) fn backlog(&self, client: &Client, more: Commitment) -> Commitment {
        let own = self.clients.get(&client.name).map_or(0, |state| state.waiting_commitment);
        let neighbours = self.networks.get(&client.name.network()).map_or(0, |n| n.turns.len());
        let rivals = self.turns.len().max(1) * neighbours.max(1);
        (own + more).saturating_mul(rivals as Commitment) / Commitment::from(client.weight())
    }

    pub(super) fn heaviest(&self, most: usize, now: Timestamp) -> Ranking {
        shares::heaviest(self.clients.iter().map(|(name, state)| (name, &state.usage)), most, now)
    }

    /// The top line, and the state of this client and its network, made if need be.
    fn remember(
        &mut self,
        name: &Name,
    ) -> (&mut Turns<Network>, &mut NetworkState, &mut ClientState<P>) {
        if self.clients.len() >= MAX_CLIENTS && !self.clients.contains_key(name) {
            self.forget_lightest();
        }
        let network = self.networks.entry(name.network()).or_default();
        let state = self.clients.entry(name.clone()).or_insert_with(|| {
            network.clients += 1;
            ClientState {
                flow: Flow::default(),
                waiting: VecDeque::new(),
                waiting_commitment: 0,
                usage: Usage::default(),
            }
        });
        (&mut self.turns, network, state)
    }

    /// Forgets the half of the idle clients that gain least by it. Doing many at once spares every
    /// put the upkeep of an index.
    fn forget_lightest(&mut self) {
        let debt = |name: &Name, state: &ClientState<P>| {
            let network = &self.networks[&name.network()];
            let of_network = self.turns.debt(&network.flow, self.allowance);
            network.turns.debt(&state.flow, self.allowance).min(of_network)
        };
        let idle = self.clients.iter().filter(|(_, state)| state.waiting.is_empty());
        let mut idle: Vec<_> =
            idle.map(|(name, state)| (debt(name, state), name.clone())).collect();
        let half = idle.len() / 2;
        let (lightest, ..) = idle.select_nth_unstable(half);
        for (_, name) in lightest {
            self.clients.remove(name);
            if let Some(network) = self.networks.get_mut(&name.network()) {
                network.clients -= 1;
            }
        }
        self.networks.retain(|_, network| network.clients > 0);
    }
}

#[cfg(test)]
impl<P> FairQueue<P> {
    /// The clients and the networks that the tables have room for, in use or not.
    pub(super) fn table_sizes(&self) -> [usize; 2] {
        [self.clients.capacity(), self.networks.capacity()]
    }
}
