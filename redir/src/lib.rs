//! ReDiR: find the member of a namespace that is responsible for a key, over any table that can
//! put, get and remove.
//!
//! An application's hosts join a namespace, each with a 160-bit id and an address. A key belongs
//! to its *successor*: the member with the smallest id at or above it, wrapping round. The members
//! are kept in a tree, laid out as in RFC 7374, whose every node is one key of the [`Table`]. A
//! lookup starts at the level where recent ones ended, so it takes one or two gets whatever the
//! number of members.
//!
//! # The invariant
//!
//! A tree node covers a span of ids, cut into equal intervals. **At every level down to a fixed
//! bottom, a member's tree node holds either the member or a pointer down to it.** Above the bottom,
//! the few at each end of an interval, its *edges*, put themselves, and those between share a
//! pointer. The bottom holds every member, but for those that find a crowd there. They *overflow*
//! into a tree node that is deep enough to tell them apart, and share a pointer straight to it.
//!
//! Each member sees to this for itself, whenever it joins or refreshes. Nobody else can remove its
//! entries, and nobody at all a pointer, so nothing that its neighbours do can hide it. Nor does
//! anyone copy another's entry, so a member that has left is gone. One that has crashed is found
//! until its TTL ends.
//!
//! *Plain ReDiR*, the published algorithm, has neither pointers nor a bottom. Members that it has
//! put in the tree are found too, for as long as it would have found them.
//!
//! ```
//! use keyquay_redir::{Registration, Secret, Table, Tree, Ttl};
//!
//! async fn serve_a_while<T>(table: &T, secret: &Secret) -> Result<(), Box<dyn std::error::Error>>
//! where
//!     T: Table<Error: std::error::Error + 'static>,
//! {
//!     let tree = Tree::new("cache".parse()?);
//!     let me = Registration::new("10.0.0.7:6379".parse()?, None);
//!     tree.join(table, &me, Some(secret.digest()), Ttl::from_secs(60)?).await?;
//!
//!     if let Some(found) = tree.lookup(table, "user:42".into(), 0).await? {
//!         println!("ask {}", found.member.address);
//!     }
//!     tree.leave(table, &me, secret).await?;
//!     Ok(())
//! }
//! ```
//!
//! With Keyquay as the table, use `keyquay-client`, which also does the refreshing.

mod circle;
mod content;
mod geometry;
mod join;
mod leave;
mod lookup;
mod member;
mod members;
mod node;
mod pointer;
mod roster;
mod survey;
mod table;
mod tracker;
mod tree;
mod walk;
mod weight;
mod writer;

pub use circle::{Circle, Share};
pub use keyquay_protocol::{Address, Digest, Invalid, Key, Namespace, Secret, Ttl, Value, Weight};
pub use lookup::Lookup;
pub use member::{Member, Registration};
pub use members::{Members, MembersCursor};
pub use table::{Entry, Error, Page, Table};
pub use tracker::{Step, TooLarge, Tracker};
pub use tree::Tree;
