//! Bodies of the routes for namespaces.

use std::collections::BTreeMap;

use super::{reply, request};
use crate::{Address, Digest, Key, Ttl, Weight};

request! {
    /// A host that joins a namespace, or stays in it.
    pub struct JoinRequest {
        /// How to reach it.
        pub address: Address,
        /// Its id, written as a key is; the SHA-1 of the address if absent.
        pub id: Option<String>,
        /// Instead of `id`: under how many ids, derived from the address, it joins; 1 if absent.
        pub weight: Option<Weight>,
        /// How long it stays without a refresh; 60 seconds if absent.
        pub ttl: Option<Ttl>,
        /// The secret that refreshes and leaves, as text; made up if absent.
        #[cfg_attr(feature = "openapi", schema(min_length = 1))]
        pub secret: Option<String>,
        /// The secret, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte, min_length = 1))]
        pub secret_base64: Option<String>,
    }
}

reply! {
    /// A membership.
    pub struct JoinReply {
        /// The member's id, or the first of them.
        pub id: Key,
        /// The seconds granted.
        pub ttl: u32,
        /// The seconds after which to join again.
        pub refresh_after: u32,
        /// The secret to refresh and leave with, or null if it is not UTF-8.
        pub secret: Option<String>,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

request! {
    /// A host that leaves a namespace.
    pub struct LeaveRequest {
        /// The address it joined with.
        pub address: Address,
        /// The id it joined with, if it gave one.
        pub id: Option<String>,
        /// The weight it joined with. All its ids are removed even if this is absent.
        pub weight: Option<Weight>,
        /// The secret it joined with, as text.
        pub secret: Option<String>,
        /// The secret, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte))]
        pub secret_base64: Option<String>,
    }
}

reply! {
    /// A member of a namespace.
    pub struct Member {
        /// Its id.
        pub id: Key,
        /// How to reach it.
        pub address: Address,
        /// Whole seconds left.
        pub ttl: u32,
    }
}

reply! {
    /// The member responsible for a key.
    pub struct LookupReply {
        /// Its id.
        pub id: Key,
        /// How to reach it.
        pub address: Address,
        /// Whole seconds left.
        pub ttl: u32,
        /// The members after it.
        pub successors: Vec<Member>,
        /// How many gets the lookup took.
        pub gets: usize,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

reply! {
    /// A page of a namespace's members.
    pub struct MembersReply {
        /// The members, in id order.
        pub members: Vec<Member>,
        /// Where the next page starts, or null at the end.
        pub cursor: Option<String>,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

reply! {
    /// A member that has joined or left, in an event.
    pub struct MemberEvent {
        /// Its id.
        pub id: Key,
        /// How to reach it.
        pub address: Address,
    }
}

reply! {
    /// The addresses of a namespace's members.
    pub struct AddressesReply {
        /// Each once, and sorted.
        pub addresses: Vec<Address>,
        /// A digest of them, for `after`.
        pub version: Digest,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

reply! {
    /// The same addresses, as Prometheus's HTTP service discovery reads them.
    pub struct TargetGroup {
        /// Each once, and sorted.
        pub targets: Vec<Address>,
        /// The namespace's name, as `__meta_keyquay_namespace`.
        pub labels: BTreeMap<String, String>,
    }
}
