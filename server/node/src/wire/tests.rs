use std::sync::Arc;

use keyquay_protocol::NodeId;

use super::*;
use crate::model::{RowKinds, Timestamp};
use crate::placement::Member;

const ID: NodeId = NodeId::from_bytes([7; 20]);

#[derive(Debug, PartialEq, Encode, Decode)]
struct LaterSighting {
    #[n(0)]
    found: Option<bool>,
    #[n(1)]
    by: Option<NodeId>,
}

#[test]
fn a_message_may_gain_a_field() {
    let later = encode(&LaterSighting { found: Some(true), by: Some(ID) });
    assert_eq!(decode::<Sighting>(&later).unwrap().found, Some(true));
    let earlier = encode(&Sighting { found: Some(true) });
    assert_eq!(decode(&earlier), Ok(LaterSighting { found: Some(true), by: None }));
}

#[test]
fn a_members_record_is_passed_on_with_the_fields_that_this_release_does_not_know() {
    let member = Arc::new(Member { extension: "zone".into(), ..Member::new(ID, "node:5850") });
    let heard: MemberList = decode(&encode(&MemberList(vec![member.clone()]))).unwrap();
    assert_eq!(heard.0, [member]);
}

#[test]
fn an_explorer_is_small_and_an_announcement_takes_under_fifty_two_bytes_a_member() {
    let term = Term { epoch: 100, leader: ID, began: Timestamp::from_secs(1_800_000_000) };
    let wave = Wave { term, number: 1_000_000 };
    let bytes = |step| encode(&WaveMessage { from: ID, wave, step }).len();
    assert!(bytes(WaveStep::Explorer(2400)) <= 68);

    let full = Figures {
        ready: true,
        records: 5_000_000,
        stored_bytes: 8 << 30,
        capacity_bytes: 8 << 30,
        clock_offset_ms: -500,
        short_of_room: true,
        row_kinds: RowKinds::ALL,
    };
    let members = (0..250).map(|byte| (NodeId::from_bytes([byte; 20]), full)).collect();
    assert!(bytes(WaveStep::Announcement(Tally { members, ..Tally::default() })) <= 250 * 52);
}
