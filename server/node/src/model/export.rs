//! A row as an export spells it. Users keep these files, so the names here never change.

use keyquay_protocol::pkarr::Packet;
use keyquay_protocol::{
    Digest, GroupRecord, Invalid, Key, PublicKey, Signature, SignedRecord, Value,
};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Ban, Block, Body, Content, Life, Plain, Prefix, Row, Timestamp};

/// One line of an export.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportRow {
    body: ExportBody,
    key: Key,
    stamp: Timestamp,
    #[serde(deserialize_with = "rounded")]
    keep_until: Timestamp,
}

/// Tools that keep numbers as doubles, such as jq, round "never" up past the largest integer. Every
/// other time is small enough to pass through a double unchanged.
fn rounded<'de, D: Deserializer<'de>>(number: D) -> Result<Timestamp, D::Error> {
    f64::deserialize(number).map(|micros| Timestamp::from_micros(micros as u64))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum ExportBody {
    Plain {
        secret_hash: Digest,
        value_hash: Digest,
        removed_at: Timestamp,
        blocked_until: Timestamp,
        lives: Vec<ExportLife>,
        value: Option<Value>,
    },
    Immutable(Value),
    Signed {
        public_key: PublicKey,
        key: Key,
        seq: u64,
        expires_at: u64,
        value: Option<Value>,
        signature: Signature,
    },
    Block {
        stamp: Timestamp,
        blocked: bool,
    },
    Group {
        owner: PublicKey,
        key: Key,
        writer: PublicKey,
        grant: Option<Signature>,
        grant_expires_at: Option<u64>,
        seq: u64,
        expires_at: u64,
        value: Option<Value>,
        signature: Signature,
    },
    Pkarr {
        public_key: PublicKey,
        payload: Value,
    },
    Ban {
        network: Prefix,
        stamp: Timestamp,
        #[serde(deserialize_with = "rounded")]
        until: Timestamp,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct ExportLife {
    stored_at: Timestamp,
    expires_at: Timestamp,
}

impl ExportRow {
    /// `None` for a claim, since importing one could make two holders, and for a mere promise.
    /// Ballots are left out: they mean nothing to another ring.
    pub(crate) fn of(Row { body, key, stamp, keep_until }: Row) -> Option<Self> {
        let body = match body {
            Body::Plain(Plain {
                secret_hash,
                value_hash,
                removed_at,
                blocked_until,
                lives,
                value,
            }) => {
                let life = |Life { stored_at, expires_at }| ExportLife { stored_at, expires_at };
                let lives = lives.into_iter().map(life).collect();
                ExportBody::Plain {
                    secret_hash,
                    value_hash,
                    removed_at,
                    blocked_until,
                    lives,
                    value,
                }
            }
            Body::Immutable(value) => ExportBody::Immutable(value),
            Body::Signed(record) => (*record).into(),
            Body::Block(Block { stamp, blocked }) => ExportBody::Block { stamp, blocked },
            Body::Pkarr(packet) => ExportBody::Pkarr {
                public_key: packet.public_key(),
                payload: packet.payload().clone(),
            },
            Body::Ban(Ban { network, stamp, until }) => ExportBody::Ban { network, stamp, until },
            Body::Register(register) => match register.accepted.content? {
                Content::Claim(_) => return None,
                Content::Signed(record) => record.into(),
                Content::Group(record) => record.into(),
            },
        };
        Some(Self { body, key, stamp, keep_until })
    }
}

impl From<SignedRecord> for ExportBody {
    fn from(record: SignedRecord) -> Self {
        let SignedRecord { public_key, key, seq, expires_at, value, signature, .. } = record;
        Self::Signed { public_key, key, seq, expires_at, value, signature }
    }
}

impl From<GroupRecord> for ExportBody {
    fn from(record: GroupRecord) -> Self {
        let GroupRecord { owner, key, writer, seq, expires_at, value, signature, grant } = record;
        let (grant, grant_expires_at) = grant.unzip();
        Self::Group {
            owner,
            key,
            writer,
            grant,
            grant_expires_at,
            seq,
            expires_at,
            value,
            signature,
        }
    }
}

impl TryFrom<ExportRow> for Row {
    type Error = Invalid;

    fn try_from(ExportRow { body, key, stamp, keep_until }: ExportRow) -> Result<Self, Invalid> {
        let body = match body {
            ExportBody::Plain {
                secret_hash,
                value_hash,
                removed_at,
                blocked_until,
                lives,
                value,
            } => {
                let life = |ExportLife { stored_at, expires_at }| Life { stored_at, expires_at };
                let lives = lives.into_iter().map(life).collect();
                Body::Plain(Plain {
                    secret_hash,
                    value_hash,
                    removed_at,
                    blocked_until,
                    lives,
                    value,
                })
            }
            ExportBody::Immutable(value) => Body::Immutable(value),
            ExportBody::Signed { public_key, key, seq, expires_at, value, signature } => {
                let record = SignedRecord::new(public_key, key, seq, expires_at, value, signature)?;
                Body::Signed(Box::new(record))
            }
            ExportBody::Block { stamp, blocked } => Body::Block(Block { stamp, blocked }),
            ExportBody::Pkarr { public_key, payload } => {
                Body::Pkarr(Packet::new(public_key, payload)?)
            }
            ExportBody::Ban { network, stamp, until } => Body::Ban(Ban { network, stamp, until }),
            ExportBody::Group {
                owner,
                key,
                writer,
                grant,
                grant_expires_at,
                seq,
                expires_at,
                value,
                signature,
            } => {
                let grant = grant.zip(grant_expires_at);
                let record =
                    GroupRecord { owner, key, writer, seq, expires_at, value, signature, grant };
                Self::in_group(record, stamp).body
            }
        };
        Ok(Self { body, key, stamp, keep_until })
    }
}
