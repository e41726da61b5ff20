//! Arithmetic on the circle of 2^160 keys, and stretches of it.

use std::ops::{Bound, Range};

use keyquay_protocol::Key;
use minicbor::{Decode, Encode};
use rangemap::RangeSet;
use ruint::aliases::U160;
use serde::{Deserialize, Serialize};

use super::RowId;

/// The edge of a half-open range, which may lie past the last value.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Encode, Decode,
)]
pub(crate) enum Edge<T> {
    #[n(0)]
    At(#[n(0)] T),
    #[n(1)]
    End,
}

/// Keys from one edge up to another. A stretch that passes zero is two spans.
pub(crate) type Span = Range<Edge<Key>>;

pub(crate) type Spans = RangeSet<Edge<Key>>;

pub(crate) const FIRST_KEY: Key = Key::from_bytes([0; 20]);

pub(crate) const WHOLE: Span = Edge::At(FIRST_KEY)..Edge::End;

/// The circle is cut in so many equal slices. Members own whole ones, and keep a digest of each.
pub(crate) const SLICES: usize = 1 << SLICE_BITS;
const SLICE_BITS: u32 = 10;

pub(crate) fn slice_of(key: Key) -> usize {
    (leading_u64(key.as_bytes()) >> (u64::BITS - SLICE_BITS)) as usize
}

pub(crate) fn slice_span(slice: usize) -> Span {
    let edge = |slice: usize| {
        let start = U160::from(slice % SLICES) << (160 - SLICE_BITS);
        if slice < SLICES { Edge::At(Key::from_bytes(start.to_be_bytes())) } else { Edge::End }
    };
    edge(slice)..edge(slice + 1)
}

/// The first key of a span, which is never empty.
pub(crate) fn first_key(span: &Span) -> Key {
    match span.start {
        Edge::At(key) => key,
        Edge::End => unreachable!("a span is never empty"),
    }
}

/// What is left of `spans` once `others` are taken out.
pub(crate) fn without(spans: &Spans, others: &Spans) -> Spans {
    spans.iter().flat_map(|span| others.gaps(span)).collect()
}

/// Rows from one id up to another: finer than a span, since one key may hold very many.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) struct RowRange {
    #[n(0)]
    pub start: Bound<RowId>,
    #[n(1)]
    pub end: Bound<RowId>,
}

impl RowRange {
    /// Every row of `key`.
    pub(crate) fn of_key(key: Key) -> Self {
        let next = number(key).checked_add(U160::ONE);
        let end = next.map_or(Edge::End, |next| Edge::At(Key::from_bytes(next.to_be_bytes())));
        Self::from(&(Edge::At(key)..end))
    }

    /// What is left after `id`.
    pub(crate) fn after(self, id: RowId) -> Self {
        Self { start: Bound::Excluded(id), ..self }
    }
}

impl From<&Span> for RowRange {
    fn from(span: &Span) -> Self {
        let end = match span.end {
            Edge::At(key) => Bound::Excluded(RowId::first_of(key)),
            Edge::End => Bound::Unbounded,
        };
        Self { start: Bound::Included(RowId::first_of(first_key(span))), end }
    }
}

/// How much of the circle `spans` cover, from 0 to 1.
pub(crate) fn share(spans: &Spans) -> f64 {
    let position = |edge: Edge<Key>| match edge {
        Edge::At(key) => leading_u64(key.as_bytes()) as f64 / 2f64.powi(64),
        Edge::End => 1.0,
    };
    spans.iter().fold(0.0, |sum, span| sum + position(span.end) - position(span.start))
}

fn number(key: Key) -> U160 {
    U160::from_be_bytes(*key.as_bytes())
}

/// How far it is from `from` up to `to`, round through zero if need be.
pub(crate) fn clockwise(from: impl Into<Key>, to: impl Into<Key>) -> U160 {
    number(to.into()).wrapping_sub(number(from.into()))
}

/// Orders nodes by how near they are to `key`. A tie goes to the one before it.
pub(crate) fn nearness(node: impl Into<Key> + Copy, key: Key) -> (U160, bool) {
    (clockwise(node, key), false).min((clockwise(key, node), true))
}

/// How many leading digits of `bits` bits two keys share.
pub(crate) fn shared_digits(a: impl Into<Key>, b: impl Into<Key>, bits: u32) -> usize {
    (number(a.into()) ^ number(b.into())).leading_zeros() / bits as usize
}

/// The digit of `bits` bits at `place`, counted from the left.
pub(crate) fn digit(key: impl Into<Key>, place: usize, bits: u32) -> u64 {
    let bits = bits as usize;
    ((number(key.into()) << (place * bits)) >> (160 - bits)).wrapping_to()
}

/// The first eight bytes of a hash, as a number.
pub(crate) fn leading_u64(hash: &[u8; 20]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|index| hash[index]))
}
