//! Dolev, Israeli and Moran (1997): nodes without ids grow trees, which merge until one is left.
//!
//! The algorithm is *self-stabilising*: from any state whatever, and again after any fault, it comes
//! to have one root, the leader. The price is that no node ever knows that it has. Nodes never
//! finish, and a node's [`Status`] may change.
//!
//! Once per unit of time, each node looks at what its neighbours last said, takes a step, and tells
//! them its new state. A neighbour that has fallen silent counts as absent.
//!
//! **Trees.** A node has a tree id and a distance from its root. It takes as parent the neighbour
//! with the largest tree id and, among those, the least distance. If that neighbour is no better
//! placed than the node itself, the node becomes a root and keeps its tree id. Larger ids so spread
//! over smaller ones, and what remains is a forest whose trees all have the same id.
//!
//! **Colours.** To learn whether its tree is the only one, a root paints it again and again, each
//! time in a colour picked at random. The colour flows down, acknowledgements flow up, and only then
//! comes the next. While a node has yet to acknowledge, every neighbour in its own tree wears this
//! colour or the last. One that wears a third belongs to a rival, and the news rides up with the
//! acknowledgements. The root then lengthens its tree id at random, which makes it larger, and
//! very likely different from the rival's.
//!
//! One root remains after an expected `O(degree * depth * log n)` rounds. Links must keep messages
//! in order.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use crate::{Election, Kind, Outbox, Status};

const COLOURS: u8 = 8;

/// A neighbour speaks once a unit and is heard within another, so three steps of silence are a fault.
const SILENT_STEPS_UNTIL_ABSENT: u8 = 3;

/// What a node shows its neighbours.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct State {
    /// Ordered like words in a dictionary, so there is always a larger one.
    tree: Arc<[u8]>,
    distance: u64,
    colour: u8,
    /// The whole subtree has taken `colour`.
    acknowledged: bool,
    /// Some node of the subtree saw a rival meanwhile.
    rival_seen: bool,
}

/// The sender's state, and whether it takes the receiver for its parent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    state: State,
    from_child: bool,
}

/// One node, with links named by `L` and randomness from `R`.
#[derive(Debug, Clone)]
pub struct DolevIsraeliMoran<L, R> {
    neighbours: Vec<L>,
    rng: R,
    running: bool,
    state: State,
    last_colour: u8,
    parent: Option<L>,
    /// Each present neighbour's latest message, and the steps taken since it came.
    heard: BTreeMap<L, (Message, u8)>,
}

impl<L: Ord + Clone, R: Rng> DolevIsraeliMoran<L, R> {
    /// The root of a tree of one. Every node must be [started](Election::start).
    pub fn new(neighbours: impl IntoIterator<Item = L>, rng: R) -> Self {
        Self {
            neighbours: neighbours.into_iter().collect(),
            rng,
            running: false,
            state: State::default(),
            last_colour: 0,
            parent: None,
            heard: BTreeMap::new(),
        }
    }

    /// The link that leads toward the root, or `None` at a root.
    pub fn parent(&self) -> Option<&L> {
        self.parent.as_ref()
    }

    /// How many links away this node believes its root to be.
    pub fn distance(&self) -> u64 {
        self.state.distance
    }

    /// The id of the tree that this node believes it is in.
    pub fn tree(&self) -> &[u8] {
        &self.state.tree
    }

    /// Overwrites all that this node remembers with random values, to show that it recovers.
    #[doc(hidden)]
    pub fn scramble(&mut self) {
        let rng = &mut self.rng;
        self.state = State::arbitrary(rng);
        self.last_colour = rng.random_range(0..COLOURS);
        self.parent = self.neighbours.get(rng.random_range(0..=self.neighbours.len())).cloned();
        for link in &self.neighbours {
            let message = Message { state: State::arbitrary(rng), from_child: rng.random() };
            self.heard
                .insert(link.clone(), (message, rng.random_range(0..=SILENT_STEPS_UNTIL_ABSENT)));
        }
    }

    fn step(&mut self, out: &mut Outbox<Self>) {
        self.heard.retain(|_, (_, silent_steps)| {
            *silent_steps += 1;
            *silent_steps <= SILENT_STEPS_UNTIL_ABSENT
        });
        // Taking a colour and acknowledging it are separate steps. That gives every neighbour time
        // to hear of the colour before the next can come, so a lone tree never suspects a rival.
        match self.choose_parent() {
            Some(colour) if colour != self.state.colour => self.take_colour(colour),
            None if self.state.acknowledged => self.repaint(),
            _ if !self.state.acknowledged => self.acknowledge_if_due(),
            _ => {}
        }
        for link in &self.neighbours {
            let from_child = self.parent.as_ref() == Some(link);
            out.send(link.clone(), Message { state: self.state.clone(), from_child });
        }
        out.set_timer(1);
    }

    /// Joins the best neighbour's tree and returns that neighbour's colour, or becomes a root.
    fn choose_parent(&mut self) -> Option<u8> {
        let best = (self.heard.iter().map(|(link, (message, _))| (link, &message.state)))
            .max_by_key(|(_, state)| state.standing())
            .filter(|(_, state)| state.standing() > self.state.standing());
        self.parent = best.map(|(link, _)| link.clone());
        let Some((_, parent)) = best else {
            self.state.distance = 0;
            return None;
        };
        self.state.tree = Arc::clone(&parent.tree);
        self.state.distance = parent.distance.saturating_add(1);
        Some(parent.colour)
    }

    fn take_colour(&mut self, colour: u8) {
        self.last_colour = std::mem::replace(&mut self.state.colour, colour);
        self.state.acknowledged = false;
        self.state.rival_seen = false;
    }

    fn repaint(&mut self) {
        if self.state.rival_seen {
            self.state.tree = self.state.tree.iter().copied().chain([self.rng.random()]).collect();
        }
        let shift = self.rng.random_range(1..COLOURS);
        self.take_colour((self.state.colour % COLOURS + shift) % COLOURS);
    }

    fn acknowledge_if_due(&mut self) {
        let own = &mut self.state;
        own.acknowledged = true;
        for (Message { state, from_child }, _) in self.heard.values() {
            let same_id = state.tree == own.tree;
            let painted = state.colour == own.colour && state.acknowledged;
            own.acknowledged &= same_id && state.distance.abs_diff(own.distance) <= 1;
            own.acknowledged &= painted || !from_child;
            own.rival_seen |= same_id && ![own.colour, self.last_colour].contains(&state.colour);
            own.rival_seen |= *from_child && painted && state.rival_seen;
        }
    }
}

impl State {
    fn standing(&self) -> (&[u8], Reverse<u64>) {
        (&self.tree, Reverse(self.distance))
    }

    /// Values come from small ranges, because the hard cases are those where nodes agree by chance.
    fn arbitrary(rng: &mut impl Rng) -> Self {
        Self {
            tree: vec![u8::MAX; rng.random_range(0..3)].into(),
            distance: if rng.random_ratio(1, 8) { u64::MAX } else { rng.random_range(0..4) },
            colour: rng.random_range(0..COLOURS),
            acknowledged: rng.random(),
            rival_seen: rng.random(),
        }
    }
}

impl<L: Ord + Clone, R: Rng> Election for DolevIsraeliMoran<L, R> {
    type Link = L;
    type Message = Message;

    fn start(&mut self, out: &mut Outbox<Self>) {
        if !std::mem::replace(&mut self.running, true) {
            self.step(out);
        }
    }

    fn receive(&mut self, from: L, message: Message, _: &mut Outbox<Self>) {
        self.heard.insert(from, (message, 0));
    }

    fn time_out(&mut self, out: &mut Outbox<Self>) {
        self.step(out);
    }

    fn status(&self) -> Status {
        Status::decided(self.parent.is_none())
    }
}

impl Kind for Message {
    fn kind(&self) -> &'static str {
        "state"
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let State { tree, distance, colour, acknowledged, rival_seen } = &self.state;
        write!(f, "tree {tree:?}, distance {distance}, colour {colour}")?;
        f.write_str(if *acknowledged { ", acknowledged" } else { "" })?;
        f.write_str(if *rival_seen { ", rival seen" } else { "" })
    }
}
