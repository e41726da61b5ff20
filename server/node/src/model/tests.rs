use std::time::Duration;

use keyquay_protocol::pkarr::Packet;
use keyquay_protocol::{Digest, SigningKey, Value};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

pub(crate) fn seeded() -> Config {
    const SEED: u64 = 2005;
    println!("seed {SEED}");
    Config { rng_seed: RngSeed::Fixed(SEED), failure_persistence: None, ..Config::default() }
}

pub(crate) fn at(seconds: u64) -> Timestamp {
    Timestamp::from_secs(seconds)
}

fn life(stored_at: u64, expires_at: u64) -> Life {
    Life { stored_at: at(stored_at), expires_at: at(expires_at) }
}

pub(crate) fn put(key: &str, value: &str, stored_at: u64, expires_at: u64) -> Row {
    let value = Value::new(value).unwrap();
    let id = (Digest::of("secret"), value.digest());
    Row::plain(key.into(), Plain::put(id, value, life(stored_at, expires_at)))
}

pub(crate) fn remove(key: &str, value: &str, removed_at: u64, blocked_until: u64) -> Row {
    let id = (Digest::of("secret"), Digest::of(value));
    Row::plain(key.into(), Plain::remove(id, at(removed_at), at(blocked_until)))
}

fn signed(seq: u64, expires_at: u64, value: Option<&str>) -> Row {
    let value = value.map(|text| Value::new(text).unwrap());
    let record = SigningKey::from_seed([1; 32]).sign("k".into(), seq, expires_at, value).unwrap();
    Row::signed(record, at(seq))
}

/// Few distinct times, so that ties are common; two values under one hash, as if SHA-1 collided.
fn plain_rows() -> impl Strategy<Value = Row> + Clone {
    let id = (NO_SECRET, NO_SECRET);
    let write = prop_oneof![
        3 => (1..8u64, 1..8u64, "[ab]").prop_map(move |(stamp, expiry, value)| {
            Plain::put(id, Value::new(value).unwrap(), life(stamp, expiry))
        }),
        1 => (1..6u64, 0..5u64).prop_map(move |(stamp, block)| {
            Plain::remove(id, at(stamp), at(block))
        }),
    ];
    prop::collection::vec(write.prop_map(|plain| Row::plain("k".into(), plain)), 1..4)
        .prop_map(|rows| rows.into_iter().reduce(Row::merge).unwrap())
}

/// Nodes decode a packet without checking it again, so this one needs no real signature.
fn packet(signature: u8, timestamp: u64, message: &str, expires_at: u64) -> Row {
    let payload = [&[signature; 64][..], &timestamp.to_be_bytes(), message.as_bytes()].concat();
    let parts = (SigningKey::from_seed([1; 32]).public_key(), Value::new(payload).unwrap());
    let packet: Packet = postcard::from_bytes(&postcard::to_stdvec(&parts).unwrap()).unwrap();
    Row::pkarr(packet, at(1), at(expires_at))
}

fn ballot(stamp: u64, nonce: u64) -> Ballot {
    Ballot { stamp: at(stamp), nonce }
}

fn claim(fence: u64, value: &str) -> Content {
    let (secret_hash, value) = (Digest::of("secret"), Value::new(value).unwrap());
    Content::Claim(Holding { secret_hash, fence, expires_at: at(9), value })
}

fn in_group(seq: u64, expires_at: u64, value: Option<&str>) -> Row {
    let [owner, writer] = [1, 2].map(|seed| SigningKey::from_seed([seed; 32]));
    let (grant, value) = (owner.grant("k", writer.public_key(), 99), value.map(Value::new));
    let record = writer.sign_entry(&grant, seq, expires_at, value.transpose().unwrap());
    Row::in_group(record.unwrap(), at(seq))
}

/// `row` as the second step of a vote writes it.
fn voted(row: Row, promised: Ballot) -> Row {
    let (key, register) = (row.key, row.into_register().unwrap());
    let content = register.content().cloned();
    Row::register(key, Register { promised, ..register }.changed_to(content), Timestamp::ZERO)
}

fn claimed(content: Content) -> Row {
    Row::register("k".into(), Register::holding(Subject::Claim, content), Timestamp::ZERO)
}

fn ban(stamp: u64, until: Timestamp) -> Row {
    let network = Prefix { address: [192, 0, 2, 0].into(), bits: 24 };
    Row::ban(Ban { network, stamp: at(stamp), until })
}

/// `rows` as they are, as a vote writes them, and as a bare promise.
fn with_votes(rows: impl Strategy<Value = Row> + Clone) -> impl Strategy<Value = Row> + Clone {
    (rows, 1..3u64, 0..2u64, 0..3).prop_map(|(row, stamp, nonce, step)| match step {
        0 => row,
        1 => voted(row, ballot(stamp, nonce)),
        _ => {
            let (key, empty) = (row.key, Register::empty(row.into_register().unwrap().subject));
            Row::register(key, Register { promised: ballot(stamp, nonce), ..empty }, at(5))
        }
    })
}

fn three_accounts_of_one_entry() -> impl Strategy<Value = [Row; 3]> {
    let signed = (1..4u64, 1..4u64, prop::option::of("[ab]"))
        .prop_map(|(seq, expiry, value)| signed(seq, expiry, value.as_deref()));
    let in_group = (1..3u64, 1..3u64, prop::option::of("[ab]"))
        .prop_map(|(seq, expiry, value)| in_group(seq, expiry, value.as_deref()));
    let claims = (1..3u64, "[ab]").prop_map(|(fence, value)| claimed(claim(fence, &value)));
    let immutable = (1..4u64, 1..4u64)
        .prop_map(|(stamp, expiry)| Row::immutable(Value::default(), at(stamp), at(expiry)));
    let block = (1..4u64, any::<bool>())
        .prop_map(|(stamp, blocked)| Row::block("k".into(), Block { stamp: at(stamp), blocked }));
    let packets =
        (0..2u8, 1..3u64, "[ab]", 1..3u64).prop_map(|(signature, timestamp, text, expiry)| {
            packet(signature, timestamp, &text, expiry)
        });
    let bans = (1..4u64, 0..4u64).prop_map(|(stamp, until)| ban(stamp, at(until)));
    prop_oneof![
        1 => prop::array::uniform3(bans),
        2 => prop::array::uniform3(packets),
        8 => prop::array::uniform3(plain_rows()),
        3 => prop::array::uniform3(with_votes(signed)),
        2 => prop::array::uniform3(with_votes(in_group)),
        2 => prop::array::uniform3(with_votes(claims)),
        1 => prop::array::uniform3(immutable),
        1 => prop::array::uniform3(block),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 2000, ..seeded() })]

    #[test]
    fn the_merge_is_commutative([a, b, _] in three_accounts_of_one_entry()) {
        prop_assert_eq!(a.clone().merge(b.clone()), b.merge(a));
    }

    #[test]
    fn the_merge_is_associative([a, b, c] in three_accounts_of_one_entry()) {
        prop_assert_eq!(a.clone().merge(b.clone()).merge(c.clone()), a.merge(b.merge(c)));
    }

    #[test]
    fn the_merge_is_idempotent([a, _, _] in three_accounts_of_one_entry()) {
        prop_assert_eq!(a.clone().merge(a.clone()), a);
    }
}

#[test]
fn a_late_remove_takes_the_long_life_before_it_and_leaves_the_short_one_after() {
    let both = put("k", "v", 1, 100).merge(put("k", "v", 3, 10));
    assert_eq!((both.stamp, both.expires_at()), (at(3), at(100)));
    let row = both.merge(remove("k", "v", 2, 0));
    assert_eq!((row.expires_at(), row.keep_until), (at(10), at(100)));
}

#[test]
fn a_remove_wins_a_tie_and_frees_the_value() {
    assert_eq!(put("k", "v", 5, 100).merge(remove("k", "v", 5, 0)).value(), None);
}

#[test]
fn a_block_turns_away_only_the_puts_stamped_within_it() {
    assert!(!put("k", "v", 6, 100).merge(remove("k", "v", 5, 7)).is_live(at(8)));
    assert!(put("k", "v", 8, 100).merge(remove("k", "v", 5, 7)).is_live(at(8)));
}

#[test]
fn a_short_lived_signed_record_outlasts_the_one_it_replaced() {
    let row = signed(1, 100, Some("old")).merge(signed(2, 10, Some("new")));
    assert_eq!((row.expires_at(), row.keep_until), (at(10), at(100)));
}

#[test]
fn only_rows_that_writes_could_have_made_pass_the_check() {
    let blocked_put = put("k", "v", 6, 100).merge(remove("k", "v", 5, 7));
    for row in [put("k", "v", 1, 9), blocked_put, signed(1, 9, Some("v")), signed(2, 9, None)] {
        assert_eq!(row.check(), Ok(()), "{row:?}");
    }
    let wrong_hash = Plain::put((NO_SECRET, NO_SECRET), Value::default(), life(1, 9));
    for row in [
        Row::plain("k".into(), wrong_hash),
        Row { keep_until: at(5), ..put("k", "v", 1, 9) },
        Row { key: "elsewhere".into(), ..signed(1, 9, Some("v")) },
    ] {
        assert!(row.check().is_err(), "{row:?}");
    }
}

#[test]
fn every_kind_of_row_is_stored_as_in_format_1() {
    let two_lives = put("k", "v", 3, 9).merge(put("k", "v", 4, 8)).merge(remove("k", "v", 1, 2));
    let rows = [
        (0, two_lives),
        (0, remove("k", "v", 1, 2)),
        (1, Row::immutable(Value::new("v").unwrap(), at(1), at(2))),
        (2, signed(1, 2, Some("v"))),
        (2, signed(1, 2, None)),
        (3, Row::block("k".into(), Block { stamp: at(1), blocked: true })),
    ];
    let pinned: Vec<&str> = include_str!("format-1-rows.hex").lines().collect();
    assert_eq!(pinned.len(), rows.len());
    for ((kind, row), pinned) in rows.into_iter().zip(pinned) {
        let encoded = row.encode();
        assert_eq!((encoded.as_bytes()[0], &*hex::encode(encoded.as_bytes())), (kind, pinned));
        assert_eq!(RowKinds::ALL.decode(&encoded).as_ref(), Ok(&row));
        assert_eq!(RowKinds(kind).decode(&encoded), Err(UnknownKind));
        assert_eq!(Row::try_from(ExportRow::of(row.clone()).unwrap()), Ok(row));
    }
}

#[test]
fn every_register_is_stored_as_in_format_2() {
    let rows = [claimed(claim(7, "v")), signed(1, 2, Some("v")), in_group(1, 2, Some("v"))];
    let stored = rows.map(|row| {
        let row = voted(row, ballot(3, 4));
        assert_eq!(RowKinds::ALL.decode(&row.encode()).as_ref(), Ok(&row));
        assert_eq!(RowKinds(4).decode(&row.encode()), Err(UnknownKind));
        hex::encode(row.encode().as_bytes())
    });
    assert_eq!(Vec::from_iter(include_str!("format-2-rows.hex").lines()), stored);
}

#[test]
fn a_pkarr_packet_is_stored_as_in_format_2() {
    let row = packet(9, 3, "v", 2);
    let pinned = include_str!("format-2-pkarr.hex").trim_end();
    assert_eq!(hex::encode(row.encode().as_bytes()), pinned);
    assert_eq!(RowKinds::ALL.decode(&row.encode()), Ok(row));
}

#[test]
fn a_ban_is_stored_as_in_format_2() {
    let row = ban(1, Timestamp::NEVER);
    let pinned = "0600c000020018c0843dffffffffffffffffff01";
    assert!(hex::encode(row.encode().as_bytes()).starts_with(pinned), "{:?}", row.encode());
    assert_eq!(RowKinds::ALL.decode(&row.encode()).as_ref(), Ok(&row));
    assert_eq!(Row::try_from(ExportRow::of(row.clone()).unwrap()), Ok(row));
}

#[test]
fn a_lifted_ban_is_remembered_for_as_long_as_it_would_have_lasted() {
    let row = ban(1, at(100)).merge(ban(2, Timestamp::ZERO));
    assert_eq!((row.as_ban().unwrap().until, row.keep_until), (Timestamp::ZERO, at(100)));
}

#[test]
fn the_largest_entry_of_a_group_fits_the_store() {
    let row = voted(in_group(1, 2, Some(&"v".repeat(Value::MAX_BYTES))), ballot(1 << 32, u64::MAX));
    assert!(row.encode().as_bytes().len() < 7 << 10);
}

#[test]
fn a_vote_settles_a_tie_and_a_higher_seq_needs_none() {
    for record in [signed, in_group] {
        let chosen = voted(record(2, 9, Some("a")), ballot(1, 0));
        let value_after = |other: Row| chosen.clone().merge(other).value().cloned().unwrap();
        assert_eq!(&*value_after(record(2, 10, Some("z"))), b"a");
        assert_eq!(&*value_after(voted(record(1, 9, Some("z")), ballot(2, 0))), b"a");
        assert_eq!(&*value_after(record(3, 9, Some("z"))), b"z");
    }
}

#[test]
fn in_a_group_a_remove_wins_at_an_equal_seq_and_of_two_the_later() {
    let row = voted(in_group(2, 50, Some("v")), ballot(1, 0));
    let row = row.merge(in_group(2, 9, None)).merge(in_group(2, 8, None));
    assert_eq!(row.as_group_record(), in_group(2, 9, None).as_group_record());
}

#[test]
fn an_export_has_the_records_without_their_votes_and_no_claims() {
    for record in [signed(1, 9, Some("v")), in_group(1, 9, Some("v")), in_group(1, 9, None)] {
        let exported = ExportRow::of(voted(record.clone(), ballot(1, 5))).unwrap();
        assert_eq!(Row::try_from(exported).as_ref(), Ok(&record));
        assert_eq!(record.check(), Ok(()));
    }
    assert_eq!(ExportRow::of(claimed(claim(1, "v"))), None);
}

#[test]
fn a_life_tells_its_length_only_if_its_stamp_was_the_time() {
    let (now, minute) = (at(100_000), Duration::from_secs(60));
    let row = |stamp| {
        let plain =
            Plain::put((NO_SECRET, NO_SECRET), Value::default(), Life::new(now, stamp, minute));
        Row::plain("k".into(), plain)
    };
    for stamp in [now, now.next(), now + Duration::from_secs(1)] {
        assert_eq!(row(stamp).after_being_held(minute - Duration::from_millis(1)), None);
        assert_eq!(row(stamp).after_being_held(at(61).since(at(0))).unwrap().value(), None);
        assert!((at(59)..=at(60)).contains(&row(stamp).expires_by(at(0))));
    }
    for pushed_ahead in [now + Duration::from_secs(30), now + minute, now + 2 * minute] {
        assert_eq!(row(pushed_ahead).after_being_held(100 * minute), None);
        assert_eq!(row(pushed_ahead).expires_by(now).as_secs(), (now + minute).as_secs());
    }
}

#[test]
fn a_crowd_of_puts_with_falling_ttls_leaves_a_row_that_fits_the_store_and_an_import() {
    let value = "v".repeat(Value::MAX_BYTES);
    let puts = (1..200).map(|turn| put("k", &value, 1_800_000_000 + turn, 1_900_000_000 - turn));
    let row = puts.clone().reduce(Row::merge).unwrap();
    assert_eq!((row.stamp, row.expires_at()), (at(1_800_000_199), at(1_899_999_999)));
    assert_eq!(puts.rev().reduce(Row::merge).unwrap(), row);
    assert!(row.encode().as_bytes().len() < 7 << 10);
    assert_eq!(row.check(), Ok(()));
}
