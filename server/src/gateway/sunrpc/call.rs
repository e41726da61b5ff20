//! Reads one record as a call of the OpenDHT program.

use std::ops::RangeInclusive;

use keyquay_node::CLASSIC_VALUE_BYTES;
use keyquay_protocol::{Digest, Key};

use super::xdr::Reader;
use crate::gateway::classic::MAX_SECRET_BYTES;

pub(super) const RPC_VERSION: u32 = 2;
pub(super) const VERSIONS: RangeInclusive<u32> = 2..=3;
const PROGRAM: u32 = 708_655_600;
const MESSAGE_TYPE_CALL: u32 = 0;

const MAX_CREDENTIAL_BYTES: usize = 400;
const MAX_NAME_BYTES: usize = 255;
const MAX_ALGORITHM_BYTES: usize = 20;
const MAX_HASH_BYTES: usize = 40;
const MAX_PLACEMARK_BYTES: usize = 100;

/// Has no `Debug`, since it may hold a secret.
#[derive(PartialEq)]
pub(super) struct Call<'a> {
    pub(super) application: &'a [u8],
    pub(super) procedure: Procedure<'a>,
}

#[derive(PartialEq)]
pub(super) enum Procedure<'a> {
    Null,
    Put { key: Key, value: &'a [u8], secret_hash: Option<Digest>, ttl: i32 },
    Get { key: Key, maxvals: i32, placemark: &'a [u8], details: bool },
    Remove { key: Key, value_hash: Digest, secret: &'a [u8], ttl: i32 },
}

impl Procedure<'_> {
    /// Its name in the metrics and the access log.
    pub(super) fn operation(&self) -> &'static str {
        match self {
            Self::Null => "healthz",
            Self::Put { .. } => "put",
            Self::Get { .. } => "get",
            Self::Remove { .. } => "remove",
        }
    }

    pub(super) fn is_write(&self) -> bool {
        matches!(self, Self::Put { .. } | Self::Remove { .. })
    }
}

/// The first part of a call that this program does not have.
#[derive(Debug, PartialEq)]
pub(super) enum Mismatch {
    RpcVersion,
    Program,
    Version,
    Procedure,
    Arguments,
}

/// The call's transaction id, and what it asks. `None` if the record is not a call at all.
pub(super) fn parse(record: &[u8]) -> Option<(u32, Result<Call<'_>, Mismatch>)> {
    let mut xdr = Reader(record);
    let xid = xdr.uint()?;
    xdr.uint().filter(|kind| *kind == MESSAGE_TYPE_CALL)?;
    if xdr.uint()? != RPC_VERSION {
        return Some((xid, Err(Mismatch::RpcVersion)));
    }
    let (program, version, procedure) = (xdr.uint()?, xdr.uint()?, xdr.uint()?);
    // The credential and the verifier are skipped unread: onc-rpc would refuse some legal ones.
    for _ in 0..2 {
        xdr.uint()?;
        xdr.opaque(MAX_CREDENTIAL_BYTES)?;
    }
    let call = match (program, version, procedure) {
        _ if program != PROGRAM => Err(Mismatch::Program),
        _ if !VERSIONS.contains(&version) => Err(Mismatch::Version),
        // The original's null call is 1; `rpcinfo` sends the customary 0.
        (.., 0 | 1) => Ok(Call { application: &[], procedure: Procedure::Null }),
        (.., 2) => arguments(xdr, |key, xdr| put(key, xdr, version)),
        (.., 3) => arguments(xdr, |key, xdr| get(key, xdr, version)),
        (_, 3, 4) => arguments(xdr, remove),
        _ => Err(Mismatch::Procedure),
    };
    Some((xid, call))
}

/// Reads the arguments that all procedures begin with, and has `rest` read the others.
fn arguments<'a>(
    mut xdr: Reader<'a>,
    rest: impl FnOnce(Key, &mut Reader<'a>) -> Option<Procedure<'a>>,
) -> Result<Call<'a>, Mismatch> {
    let read = || {
        let application = xdr.opaque(MAX_NAME_BYTES)?;
        let _client_library = xdr.opaque(MAX_NAME_BYTES)?;
        let key = Key::from_bytes(xdr.fixed()?);
        Some(Call { application, procedure: rest(key, &mut xdr)? })
    };
    read().ok_or(Mismatch::Arguments)
}

fn put<'a>(key: Key, xdr: &mut Reader<'a>, version: u32) -> Option<Procedure<'a>> {
    let value = xdr.opaque(CLASSIC_VALUE_BYTES)?;
    let secret_hash = if version == 2 { None } else { hash(xdr)? };
    Some(Procedure::Put { key, value, secret_hash, ttl: xdr.int()? })
}

fn get<'a>(key: Key, xdr: &mut Reader<'a>, version: u32) -> Option<Procedure<'a>> {
    let (maxvals, placemark) = (xdr.int()?, xdr.opaque(MAX_PLACEMARK_BYTES)?);
    Some(Procedure::Get { key, maxvals, placemark, details: version > 2 })
}

fn remove<'a>(key: Key, xdr: &mut Reader<'a>) -> Option<Procedure<'a>> {
    let value_hash = hash(xdr)??;
    let _algorithm = xdr.opaque(MAX_ALGORITHM_BYTES)?;
    let (secret, ttl) = (xdr.opaque(MAX_SECRET_BYTES)?, xdr.int()?);
    Some(Procedure::Remove { key, value_hash, secret, ttl })
}

/// A SHA-1, whatever the client calls it, or `Some(None)` for an empty hash.
fn hash(xdr: &mut Reader<'_>) -> Option<Option<Digest>> {
    let _algorithm = xdr.opaque(MAX_ALGORITHM_BYTES)?;
    match xdr.opaque(MAX_HASH_BYTES)? {
        [] => Some(None),
        bytes => bytes.try_into().ok().map(Digest::from_bytes).map(Some),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::xdr::Writer;
    use super::*;

    /// A version 3 put under the key of twenty zeros.
    fn put_record(credential: &[u8], value: &[u8], hash: &[u8]) -> Vec<u8> {
        let ints = |xdr: Writer, ints: &[i32]| ints.iter().copied().fold(xdr, Writer::int);
        let head = ints(Writer::default(), &[7, 0, 2, 708_655_600, 3, 2, 1]).opaque(credential);
        let names = head.int(0).opaque(b"").opaque(b"app").opaque(b"library");
        ints(names, &[0; 5]).opaque(value).opaque(b"any").opaque(hash).int(60).into_bytes()
    }

    #[test]
    fn credentials_are_ignored_whatever_they_hold() {
        let key = Key::from_bytes([0; 20]);
        let procedure = Procedure::Put { key, value: b"v", secret_hash: None, ttl: 60 };
        let record = put_record(&[0xff; 399], b"v", b"");
        assert!(parse(&record) == Some((7, Ok(Call { application: b"app", procedure }))));
    }

    #[test]
    fn a_long_value_or_a_hash_of_another_length_is_garbage() {
        for record in [put_record(b"", &[0; 1025], b""), put_record(b"", b"v", &[0; 19])] {
            assert_eq!(parse(&record).unwrap().1.err(), Some(Mismatch::Arguments));
        }
    }

    #[test]
    fn a_call_that_is_cut_short_anywhere_is_not_run() {
        let record = put_record(b"who", b"value", &[1; 20]);
        for end in 0..record.len() {
            assert!(!matches!(parse(&record[..end]), Some((_, Ok(_)))), "cut at {end}");
        }
    }

    proptest! {
        #![proptest_config(crate::gateway::seeded())]

        #[test]
        fn a_damaged_call_keeps_its_id_and_its_limits(at in 4..130_usize, byte: u8) {
            let mut record = put_record(b"who", &[2; 1024], &[1; 20]);
            record[at] = byte;
            if let Some((xid, call)) = parse(&record) {
                prop_assert_eq!(xid, 7);
                if let Ok(Call { procedure: Procedure::Put { value, .. }, .. }) = call {
                    prop_assert!(value.len() <= CLASSIC_VALUE_BYTES);
                }
            }
        }
    }
}
