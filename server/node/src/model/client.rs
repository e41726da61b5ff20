//! Who is charged for a put, and the network that they share a turn with.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;

use minicbor::{Decode, Encode};

/// One party to fair sharing: a token, an IPv4 address or an IPv6 /64.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Client {
    #[n(0)]
    pub(crate) name: Name,
    #[n(1)]
    weight: u32,
    /// Only its gateway needs this.
    #[cbor(skip)]
    most_watches: Option<NonZeroU32>,
}

impl Client {
    /// The most streams and waits that a client may have at a gateway, unless its token says.
    pub const USUAL_WATCHES: usize = 1024;

    /// The client at `ip`. One IPv6 host can use every address in its /64, so they count as one.
    pub fn from_ip(ip: IpAddr) -> Self {
        let name = match ip.to_canonical() {
            IpAddr::V4(ip) => Name::V4(ip.to_bits()),
            IpAddr::V6(ip) => Name::V6((ip.to_bits() >> 64) as u64),
        };
        Self { name, weight: 1, most_watches: None }
    }

    /// The holder of the token called `name`, who is due `weight` shares.
    pub fn from_token(name: &str, weight: u32) -> Self {
        Self { name: Name::Token(name.into()), weight, most_watches: None }
    }

    /// The same client, with a cap of its own on streams and waits, if one is given.
    #[must_use]
    pub fn watching(self, most_watches: Option<NonZeroU32>) -> Self {
        Self { most_watches, ..self }
    }

    /// How many streams and waits it may have at a gateway, and likewise how many sockets.
    pub fn most_watches(&self) -> usize {
        self.most_watches.map_or(Self::USUAL_WATCHES, |most| most.get() as usize)
    }

    /// The node's own probe.
    pub fn canary() -> Self {
        Self { name: Name::Canary, weight: 1, most_watches: None }
    }

    /// The first client of this one's network, which can stand for that network.
    pub fn network(&self) -> Self {
        Self { name: self.name.network().0, ..*self }
    }

    /// How many shares this client is due: at least one.
    pub fn weight(&self) -> u32 {
        self.weight.max(1)
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// A client without its weight, on which two gateways may differ.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub(crate) enum Name {
    #[n(0)]
    V4(#[n(0)] u32),
    #[n(1)]
    V6(#[n(0)] u64),
    #[n(2)]
    Token(#[cbor(n(0), encode_with = "encode_text", decode_with = "decode_text")] Arc<str>),
    #[n(3)]
    Canary,
}

fn encode_text<C, W: minicbor::encode::Write>(
    text: &str,
    encoder: &mut minicbor::Encoder<W>,
    context: &mut C,
) -> Result<(), minicbor::encode::Error<W::Error>> {
    text.encode(encoder, context)
}

fn decode_text<C>(
    decoder: &mut minicbor::Decoder<'_>,
    _: &mut C,
) -> Result<Arc<str>, minicbor::decode::Error> {
    decoder.str().map(Arc::from)
}

/// An IPv4 /24, an IPv6 /48, or one token: as much as a single party can cheaply come by.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Network(Name);

impl Name {
    pub(crate) fn network(&self) -> Network {
        Network(match self {
            Self::V4(address) => Self::V4(address & !0xff),
            Self::V6(prefix) => Self::V6(prefix & !0xffff),
            Self::Token(_) | Self::Canary => self.clone(),
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::V4(address) => Ipv4Addr::from_bits(*address).fmt(f),
            Self::V6(prefix) => write!(f, "{}/64", Ipv6Addr::from_bits(u128::from(*prefix) << 64)),
            Self::Token(name) => write!(f, "token {name}"),
            Self::Canary => f.write_str("canary"),
        }
    }
}
