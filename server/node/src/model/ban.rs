//! An operator's word on a network of clients.
//!
//! All bans are rows of one key, so a gateway learns them from one set of replicas.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Bound::Included;

use keyquay_protocol::Key;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Body, EntryId, FIRST_KEY, Row, RowId, RowRange, Timestamp};

/// The addresses that share their first `bits` with `address`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Encode, Decode,
)]
pub struct Prefix {
    /// The first of them.
    #[n(0)]
    pub address: IpAddr,
    /// Up to 32 for IPv4, and 128 for IPv6.
    #[n(1)]
    pub bits: u8,
}

/// Of two for one network, the later stamp wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ban {
    /// Who is kept out.
    pub network: Prefix,
    /// When the operator said so.
    pub stamp: Timestamp,
    /// When it ends: [`Timestamp::NEVER`] if no time was given, and zero once it is lifted.
    pub until: Timestamp,
}

impl Prefix {
    pub(crate) fn row_id(self) -> RowId {
        RowId { key: Ban::KEY, entry: EntryId::Ban(self) }
    }

    pub(super) fn is_well_formed(self) -> bool {
        self.bits <= if self.address.is_ipv4() { 32 } else { 128 }
    }
}

impl Ban {
    pub(crate) const KEY: Key = FIRST_KEY;

    /// Holds every ban, and nothing that a client can write.
    pub(crate) fn rows() -> RowRange {
        let first = Prefix { address: Ipv4Addr::UNSPECIFIED.into(), bits: 0 };
        let last = Prefix { address: Ipv6Addr::from_bits(u128::MAX).into(), bits: 128 };
        RowRange { start: Included(first.row_id()), end: Included(last.row_id()) }
    }
}

impl Row {
    pub(crate) fn ban(ban: Ban) -> Self {
        let keep_until = ban.until.max(ban.stamp);
        Self { body: Body::Ban(ban), key: Ban::KEY, stamp: ban.stamp, keep_until }
    }

    pub(crate) fn as_ban(&self) -> Option<Ban> {
        if let Body::Ban(ban) = self.body { Some(ban) } else { None }
    }
}
