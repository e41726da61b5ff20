//! Six leader election algorithms as state machines without I/O.
//!
//! | Module | Network | Needs | Winner |
//! |---|---|---|---|
//! | [`echo`] | any | ids | the highest initiator |
//! | [`flood`] | any | ids, a bound on time | the highest initiator |
//! | [`tree`] | a tree | ids | the highest node |
//! | [`chang_roberts`] | a one-way ring | ids | the highest initiator, or node |
//! | [`itai_rodeh`] | a one-way ring | its size, randomness | a random initiator |
//! | [`dolev_israeli_moran`] | any | randomness, timers | a random node |
//!
//! Each implements [`Election`]: tell it what happened, then do what its [`Outbox`] asks. Ids are
//! any ordered type, and so are the names by which a node tells its links apart.
//!
//! ```
//! use keyquay_election::echo::Echo;
//! use keyquay_election::{Election, Outbox, Status};
//!
//! let mut nodes: [Echo<&str, usize>; 2] = [Echo::new("ash", [1]), Echo::new("oak", [0])];
//! let mut in_flight = Vec::new();
//! let mut out = Outbox::default();
//! for (index, node) in nodes.iter_mut().enumerate() {
//!     node.start(&mut out);
//!     in_flight.extend(out.take_messages().map(|(to, message)| (index, to, message)));
//! }
//! while let Some((from, index, message)) = in_flight.pop() {
//!     nodes[index].receive(from, message, &mut out);
//!     in_flight.extend(out.take_messages().map(|(to, message)| (index, to, message)));
//! }
//! assert_eq!(nodes.map(|node| node.status()), [Status::NotElected, Status::Elected]);
//! ```

pub mod chang_roberts;
pub mod dolev_israeli_moran;
pub mod echo;
pub mod flood;
pub mod itai_rodeh;
mod machine;
// For `keyquay elect` and the tests. It is not part of the stable API.
#[doc(hidden)]
pub mod simulation;
pub mod tree;

pub use machine::{Election, Kind, Outbox, Status};
