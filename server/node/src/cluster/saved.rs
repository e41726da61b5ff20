//! What a node keeps about itself beside its rows. Its encoding is part of the storage format.

use std::sync::Arc;

use bytes::Bytes;
use keyquay_protocol::{Digest, NodeId};
use serde::{Deserialize, Serialize};

use crate::model::OpenError;
use crate::placement::{Member, Roster};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Saved {
    pub identity: [u8; 32],
    pub roster: Roster,
}

/// Follows [`Saved`], if any member has an extension.
type Extensions = Vec<(NodeId, Bytes)>;

impl Saved {
    pub(super) fn id(&self) -> NodeId {
        NodeId::from_bytes(*Digest::of(self.identity).as_bytes())
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let extended = self.roster.iter().filter(|member| !member.extension.is_empty());
        let extensions: Extensions = extended.map(|it| (it.id, it.extension.clone())).collect();
        let encoded = if extensions.is_empty() {
            postcard::to_stdvec(self)
        } else {
            postcard::to_stdvec(&(self, extensions))
        };
        encoded.expect("a member list always encodes")
    }

    pub(super) fn decode(state: &[u8]) -> Result<Self, OpenError> {
        let unreadable = |_| OpenError::UnreadableState;
        let (mut saved, rest): (Self, _) = postcard::take_from_bytes(state).map_err(unreadable)?;
        if !rest.is_empty() {
            for (id, extension) in postcard::from_bytes::<Extensions>(rest).map_err(unreadable)? {
                let member =
                    saved.roster.get(id).map(Arc::as_ref).ok_or(OpenError::UnreadableState)?;
                saved.roster.set(Member { extension, ..member.clone() });
            }
        }
        Ok(saved)
    }
}

/// The peer addresses of the other members, given what a node passed to its store's `save_state`.
/// `None` if that node is in no ring.
pub fn fellow_addresses(state: &[u8]) -> Option<Vec<String>> {
    let saved = Saved::decode(state).ok()?;
    let id = saved.id();
    saved.roster.get(id).filter(|me| !me.stage.is_outside())?;
    let fellows = saved.roster.iter().filter(|member| member.id != id && member.stage.is_in_ring());
    Some(fellows.map(|member| member.address.clone()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tests::at;
    use crate::model::{Edge, Spans, WHOLE};
    use crate::placement::Stage::*;

    fn saved() -> Saved {
        let mut roster = Roster::default();
        for (n, stage) in (1..).zip([Seeking, Founding, Joining, Serving, Leaving, Gone]) {
            roster.set(Member {
                life: n.into(),
                version: at(n.into()),
                stage,
                public_url: "http://u".to_owned(),
                holds: Spans::from_iter(
                    (stage == Serving).then_some(Edge::At("k".into())..WHOLE.end),
                ),
                ..Member::new(NodeId::from_bytes([n; 20]), "a:1")
            });
        }
        Saved { identity: [9; 32], roster }
    }

    #[test]
    fn the_member_list_is_saved_as_in_format_1() {
        let pinned = hex::decode(include_str!("format-1-members.hex").trim()).unwrap();
        assert_eq!(saved().encode(), pinned);
        assert_eq!(Saved::decode(&pinned), Ok(saved()));
    }

    #[test]
    fn fields_of_a_later_release_survive_a_restart() {
        let mut saved = saved();
        saved.roster.set(Member { extension: "zone".into(), ..Member::new(saved.id(), "a:1") });
        assert_eq!(Saved::decode(&saved.encode()), Ok(saved));
    }
}
