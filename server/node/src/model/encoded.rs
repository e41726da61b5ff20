//! Rows as bytes. The same bytes are stored, sent to other members and fed to the digests.

use bytes::Bytes;
use keyquay_protocol::Digest;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::{Row, leading_u64};

/// Bytes that a message carries without looking into them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Blob(pub Bytes);

impl<C> Encode<C> for Blob {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.bytes(&self.0)?.ok()
    }
}

impl<'b, C> Decode<'b, C> for Blob {
    fn decode(decoder: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        Ok(Self(Bytes::copy_from_slice(decoder.bytes()?)))
    }
}

/// A row in the storage format. Its first byte is its kind.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct EncodedRow(Blob);

impl EncodedRow {
    pub(crate) fn from_stored(bytes: Bytes) -> Self {
        Self(Blob(bytes))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0.0
    }

    /// Equal on two replicas when their rows are equal.
    pub(crate) fn fingerprint(&self) -> u64 {
        leading_u64(Digest::of(self.as_bytes()).as_bytes())
    }
}

impl Row {
    pub(crate) fn encode(&self) -> EncodedRow {
        let buffer = Vec::with_capacity(self.value_bytes() + 192);
        let bytes = postcard::to_extend(self, buffer).expect("a row always encodes");
        EncodedRow::from_stored(bytes.into())
    }
}

/// How many kinds of row a release knows. Kinds are only ever added.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct RowKinds(pub u8);

/// A row of a later release's. Whoever meets one fails, since to skip it could lose it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct UnknownKind;

impl RowKinds {
    /// This release's: plain, immutable, signed, block, register, pkarr and ban.
    pub const ALL: Self = Self(7);

    pub(crate) fn decode(self, row: &EncodedRow) -> Result<Row, UnknownKind> {
        row.as_bytes().first().filter(|kind| **kind < self.0).ok_or(UnknownKind)?;
        postcard::from_bytes(row.as_bytes()).map_err(|_| UnknownKind)
    }

    pub(crate) fn decode_all(self, rows: &[EncodedRow]) -> Result<Vec<Row>, UnknownKind> {
        rows.iter().map(|row| self.decode(row)).collect()
    }
}
