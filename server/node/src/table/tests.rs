use std::collections::BTreeMap;
use std::time::Duration;

use keyquay_protocol::Digest;
use proptest::prelude::*;

use super::*;
use crate::host::{MemoryStore, Store as _};
use crate::model::tests::{at, put, remove, seeded};
use crate::model::{
    Cutoff, Edge, Order, PageShape, Position, ROW_OVERHEAD_BYTES, RowRange, Selection, WHOLE,
};

/// The bytes that admission would count.
#[derive(Default)]
struct Charged(AtomicU64);

impl Listener for Charged {
    fn hold(&self, bytes: u64, _: Timestamp) {
        self.0.fetch_add(bytes, SeqCst);
    }

    fn release(&self, bytes: u64, _: Timestamp) {
        self.0.fetch_sub(bytes, SeqCst);
    }
}

pub(crate) fn open_on(disk: Arc<Disk>, capacity_bytes: u64) -> Table {
    Table::open(disk, capacity_bytes, (Arc::new(Charged::default()), &Arc::default()), at(0))
        .unwrap()
}

fn open(store: &Arc<MemoryStore>, capacity_bytes: u64) -> Table {
    open_on(Arc::new(Disk::new(store.clone())), capacity_bytes)
}

impl Table {
    pub(crate) fn take(&self, row: &Row, now: Timestamp) -> Merged {
        self.merge(row, &row.encode(), now)
    }
}

fn page_through(table: &Table, key: Key, order: Order, now: Timestamp) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    loop {
        let after = rows.last().and_then(|row| Position::of(row).cursor());
        let selection = Selection::Page { after, order, limit: 3, shape: PageShape::Modern };
        let page = table.select(key, &selection, now);
        rows.extend(page.rows.iter().map(decode));
        if !page.truncated {
            return rows;
        }
    }
}

#[derive(Debug, Clone)]
enum Step {
    Put { key: String, value: u8, ttl: u64 },
    Remove { key: String, value: u8, block: u64 },
    Wait(u64),
    Restart,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        20 => ("[ab]", 0..30u8, 1..90u64).prop_map(|(key, value, ttl)| Step::Put { key, value, ttl }),
        6 => ("[ab]", 0..30u8, 0..9u64).prop_map(|(key, value, block)| Step::Remove { key, value, block }),
        1 => (1..40u64).prop_map(Step::Wait),
        1 => Just(Step::Restart),
    ];
    prop::collection::vec(step, 0..150)
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 48, ..seeded() })]

    #[test]
    fn the_table_agrees_with_a_plain_map_of_merged_rows(steps in steps()) {
        let store = Arc::new(MemoryStore::default());
        let mut table = open(&store, u64::MAX / 2);
        let mut model = BTreeMap::<RowId, Row>::new();
        let mut now = 100;
        for step in steps {
            let row = match step {
                Step::Put { key, value, ttl } => put(&key, &value.to_string(), now, now + ttl),
                Step::Remove { key, value, block } => remove(&key, &value.to_string(), now, now + block),
                Step::Restart => {
                    table = open(&store, u64::MAX / 2);
                    continue;
                }
                Step::Wait(seconds) => {
                    now += seconds;
                    while table.sweep(at(now)) {}
                    model.retain(|_, row| row.forget_at() > at(now));
                    continue;
                }
            };
            table.take(&row, at(now));
            let merged = row.clone().over(model.remove(&row.id()));
            model.insert(row.id(), merged);
        }

        let now = at(now);
        while table.sweep(now) {}
        let live = || model.values().filter(|row| row.is_live(now));
        prop_assert_eq!(table.records(), live().count() as u64);
        let bytes = model.values().map(|row| ROW_OVERHEAD_BYTES + row.value_bytes() as u64);
        prop_assert_eq!(table.stored_bytes(), bytes.sum::<u64>());
        prop_assert_eq!(store.scan(FIRST_SLOT).count(), model.len());
        for key in ["a", "b"].map(Key::from) {
            let mut expected: Vec<Row> = live().filter(|row| row.key == key).cloned().collect();
            let selection = Selection::WithSecret { secret_hash: Digest::of("secret"), after: None };
            let with_secret: Vec<Row> = table.select(key, &selection, now).rows.iter().map(decode).collect();
            prop_assert_eq!(&with_secret, &expected);
            expected.sort_by_key(|row| (row.stamp, row.id()));
            prop_assert_eq!(&page_through(&table, key, Order::Oldest, now), &expected);
            expected.reverse();
            prop_assert_eq!(&page_through(&table, key, Order::Newest, now), &expected);
        }
        let (whole, cutoff) = (RowRange::from(&WHOLE), Some(Cutoff::settled(now)));
        let by_scan = table.split(whole, 4).into_iter().flat_map(|part| table.fingerprints(part, cutoff, 99));
        prop_assert_eq!(table.digest(whole, cutoff), by_scan.fold(0, |sum, (_, print)| sum ^ print));
    }
}

#[tokio::test]
async fn a_crash_between_writing_a_row_and_erasing_its_old_version_keeps_the_new() {
    let store = Arc::new(MemoryStore::default());
    let table = open(&store, 1000);
    table.take(&put("k", "v", 1, 100), at(1));
    store.flush().await;
    table.take(&remove("k", "v", 2, 0), at(2));

    let found = Arc::new(store.after_crash(1));
    assert_eq!(found.scan(FIRST_SLOT).count(), 2);
    assert_eq!(open(&found, 1000).records(), 0);
    assert_eq!(found.scan(FIRST_SLOT).count(), 1);
}

#[test]
fn a_full_table_refuses_new_rows_but_takes_removes_and_reuses_expired_room() {
    let table = open(&Arc::default(), 2 * (ROW_OVERHEAD_BYTES + 1));
    assert!(table.take(&put("k", "a", 1, 10), at(1)).changed.is_some());
    assert!(table.take(&put("k", "b", 1, 99), at(1)).changed.is_some());
    assert!(table.take(&put("k", "c", 2, 99), at(2)).full);
    assert!(table.take(&remove("k", "b", 3, 0), at(3)).changed.is_some());
    assert!(table.take(&put("k", "c", 10, 99), at(10)).changed.is_some());
}

#[test]
fn digests_ignore_writes_in_flight_and_rows_about_to_be_swept() {
    let [ahead, behind] = [(); 2].map(|()| open(&Arc::default(), 1000));
    let digest = |table: &Table, now| table.digest((&WHOLE).into(), Some(Cutoff::settled(now)));
    ahead.take(&put("k", "new", 100, 900), at(100));
    behind.take(&put("k", "old", 1, 101), at(100));
    assert_eq!(digest(&ahead, at(100)), digest(&behind, at(100)));
    let later = at(100) + Duration::from_secs(5);
    assert_ne!(digest(&ahead, later), digest(&behind, later));
}

#[test]
fn a_reader_whose_clock_is_behind_is_told_of_the_remove_of_a_value_that_has_expired_here() {
    let (table, value) = (open(&Arc::default(), 1000), put("k", "v", 1, 10));
    table.take(&value.clone().merge(remove("k", "v", 2, 0)), at(2));
    assert_eq!(decode(&table.take(&value, at(11)).newer.unwrap()).value(), None);
}

#[test]
fn a_row_stamped_far_ahead_counts_in_the_digest_at_once() {
    let table = open(&Arc::default(), 1000);
    table.take(&put("k", "v", 86_400, 90_000), at(100));
    assert_ne!(table.digest((&WHOLE).into(), Some(Cutoff::settled(at(100)))), 0);
}

#[test]
fn a_change_of_root_charges_just_the_rows_that_it_moves() {
    let (disk, charged) =
        (Arc::new(Disk::new(Arc::new(MemoryStore::default()))), Arc::new(Charged::default()));
    let table = Table::open(disk, 1 << 20, (charged.clone(), &Arc::default()), at(0)).unwrap();
    let keys: Vec<String> = (0..500).map(|index| index.to_string()).collect();
    keys.iter().for_each(|key| _ = table.take(&put(key, "v", 1, 99), at(1)));
    let edge = Edge::At(Key::from("7"));
    for span in [WHOLE, WHOLE.start..edge, edge..WHOLE.end] {
        let root_of = Arc::new(Spans::from_iter([span.clone()]));
        (0..PARTITIONS).for_each(|partition| _ = table.reassign(partition, &root_of));
        let within =
            keys.iter().filter(|key| span.contains(&Edge::At(key.as_str().into()))).count();
        assert_eq!(charged.0.load(SeqCst), within as u64 * (ROW_OVERHEAD_BYTES + 1));
    }
}

#[tokio::test(start_paused = true)]
async fn what_waits_for_the_disk_is_bounded() {
    let table = open(&Arc::default(), 1 << 30);
    let value = "v".repeat(6000);
    let taken = (0..6000).take_while(|index| {
        table.take(&put(&index.to_string(), &value, 1, 99), at(1));
        table.disk.check_backlog().is_ok()
    });
    assert!((16..32).contains(&((taken.count() * value.len()) >> 20)));
    table.disk.flush().await.unwrap();
    assert!(table.disk.check_backlog().is_ok());
}

#[tokio::test]
async fn a_row_that_the_store_has_lost_stops_the_node_and_is_never_taken_for_absent() {
    let store = Arc::new(MemoryStore::default());
    let (table, row) = (open(&store, 1000), put("k", "v", 1, 99));
    table.take(&row, at(1));
    table.disk.flush().await.unwrap();
    store.erase(Slot { forget_at: at(99), serial: 0 });
    assert_eq!(table.get(&row.id(), at(1)), None);
    assert!(table.disk.flush_key(row.key).await.is_err());
    table.disk.watch().await;
}
