//! Bodies of the routes that describe a node and its ring.

use std::net::IpAddr;

use super::reply;
use crate::NodeId;

reply! {
    /// The caller, as the gateway sees it.
    pub struct WhoamiReply {
        /// The caller's address.
        #[cfg_attr(feature = "openapi", schema(value_type = String))]
        pub ip: IpAddr,
    }
}

reply! {
    /// One node's account of itself.
    pub struct StatusReply {
        /// The node's id.
        pub id: NodeId,
        /// The release it runs.
        pub version: String,
        /// Nodes that are up and ready, this one included.
        pub members: usize,
        /// The maintenance leader, or null.
        pub leader: Option<NodeId>,
        /// Live records held here.
        pub records: u64,
        /// Bytes held here, with each record's overhead.
        pub stored_bytes: u64,
        /// The most bytes it will hold.
        pub capacity_bytes: u64,
        /// The longest TTL it grants, in seconds.
        pub max_ttl: u32,
        /// The longest value it takes.
        pub max_value_bytes: usize,
        /// The service's STUN server, as `stun:HOST:PORT`. Absent if it has none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub stun: Option<String>,
        /// What is wrong, the worst first; none if all is well.
        #[serde(default)]
        pub concerns: Vec<Concern>,
    }
}

reply! {
    /// Something that needs the operator's attention.
    #[derive(Eq)]
    pub struct Concern {
        /// The name of the rule that found it, such as `keys_at_risk`.
        pub rule: String,
        /// Whether clients or their data are affected now.
        pub critical: bool,
        /// What is wrong, and what to do.
        pub text: String,
    }
}

reply! {
    /// The nodes that keep a key, and the path to the first of them.
    pub struct RouteReply {
        /// The first of the nodes that keep the key, or its stand-in while it is down.
        pub root: NodeId,
        /// The nodes that keep a copy of the key.
        pub replicas: Vec<NodeId>,
        /// The nodes passed, from this one to `root`.
        pub path: Vec<NodeId>,
    }
}
