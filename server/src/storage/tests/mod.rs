//! The store against its model. A crash is a copy of the files, taken while the store is open.

mod bounds;
mod damage;

use std::fs;
use std::path::Path;

use futures_util::FutureExt;
use keyquay_node::MemoryStore;
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};
use tempfile::{TempDir, tempdir};

use super::*;

const LARGEST_ROW_BYTES: usize = 7 * 1024 - 1;
const FIRST: Slot = Slot { forget_at: Timestamp::ZERO, serial: 0 };

/// With a cache so small that most reads go to the disk.
fn open(directory: &Path) -> anyhow::Result<SledStore> {
    let data_dir = directory.to_owned();
    SledStore::open(&StorageConfig {
        data_dir,
        capacity_bytes: 1 << 20,
        cache_bytes: 1 << 16,
        has_ballast: true,
        seeds: None,
    })
}

fn crash_image(directory: &Path) -> TempDir {
    let image = tempdir().unwrap();
    fs::create_dir(image.path().join("sled")).unwrap();
    fs::copy(directory.join("FORMAT"), image.path().join("FORMAT")).unwrap();
    let mut files: Vec<_> = fs::read_dir(directory.join("sled")).unwrap().flatten().collect();
    // The log last, so that the record of what was acknowledged is not ahead of it.
    files.sort_by_key(|file| file.file_name() == "db");
    for file in files {
        if file.path().is_file() {
            fs::copy(file.path(), image.path().join("sled").join(file.file_name())).unwrap();
        }
    }
    // A copy that the writer overtook has holes that no crash could leave.
    let log = |directory: &Path| fs::read(directory.join("sled/db")).ok();
    if log(image.path()) == log(directory) { image } else { crash_image(directory) }
}

fn contents(store: &dyn Store) -> (Vec<(Slot, Bytes)>, Option<Bytes>) {
    (store.scan(FIRST).collect(), store.load_state())
}

fn slot(serial: u64) -> Slot {
    Slot { serial, ..FIRST }
}

fn noise(rng: &mut StdRng, most_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![rng.random(); rng.random_range(0..=most_bytes)];
    let head = bytes.len().min(8);
    rng.fill_bytes(&mut bytes[..head]);
    bytes
}

#[tokio::test]
async fn the_store_agrees_with_its_model_and_a_crash_spares_a_prefix_of_the_changes() {
    for seed in 0..3 {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut directory = tempdir().unwrap();
        let mut store = open(directory.path()).unwrap();
        let mut model = MemoryStore::default();
        let mut slots = vec![FIRST];

        for _life in 0..4 {
            let mut unflushed = 0;
            for _ in 0..rng.random_range(200..600) {
                let both: [&dyn Store; 2] = [&store, &model];
                let known = slots[rng.random_range(0..slots.len())];
                match rng.random_range(0..200) {
                    0..110 => {
                        let micros = rng.random::<u64>() >> rng.random_range(0..64);
                        let forget_at = Timestamp::from_micros(micros);
                        let slot = Slot { forget_at, serial: slots.len() as u64 };
                        let row = noise(rng, LARGEST_ROW_BYTES);
                        both.iter().for_each(|store| store.write(slot, &row));
                        slots.push(slot);
                    }
                    110..160 => both.iter().for_each(|store| store.erase(known)),
                    160..165 => {
                        let state = noise(rng, 300_000);
                        both.iter().for_each(|store| store.save_state(&state));
                    }
                    165 => {
                        tokio::join!(store.flush(), model.flush());
                        unflushed = 0;
                        continue;
                    }
                    _ => {
                        assert!(store.read(known) == model.read(known));
                        assert!(store.scan(known).take(20).eq(model.scan(known).take(20)));
                        continue;
                    }
                }
                unflushed += 1;
            }

            let image = crash_image(directory.path());
            assert!(contents(&store) == contents(&model));
            store = open(image.path()).unwrap();
            directory = image;
            let found = contents(&store);
            model = (0..=unflushed)
                .map(|spared| model.after_crash(spared))
                .find(|model| model.load_state() == found.1 && contents(model) == found)
                .expect("what survived is no prefix of the changes");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_flush_covers_its_own_write_whatever_other_threads_do() {
    let directory = tempdir().unwrap();
    let store = std::sync::Arc::new(open(directory.path()).unwrap());
    let writers = (0..8).map(|writer| {
        let (store, log) = (store.clone(), directory.path().join("sled/db"));
        tokio::spawn(async move {
            for serial in writer * 10..(writer + 1) * 10 {
                let row = format!("<row {serial}>");
                store.write(slot(serial), row.as_bytes());
                store.flush().await;
                assert!(String::from_utf8_lossy(&fs::read(&log).unwrap()).contains(&row), "{row}");
            }
        })
    });
    futures_util::future::try_join_all(writers).await.unwrap();
}

#[tokio::test]
async fn a_flush_with_nothing_to_write_does_not_wait() {
    let directory = tempdir().unwrap();
    let store = open(directory.path()).unwrap();
    store.write(FIRST, b"row");
    store.flush().await;
    assert_eq!(store.flush().now_or_never(), Some(()));
}

#[tokio::test]
async fn no_page_grows_into_a_file_that_sled_would_not_sync() {
    let directory = tempdir().unwrap();
    let store = open(directory.path()).unwrap();
    let row = [7; LARGEST_ROW_BYTES];
    store.save_state(&vec![7; 1 << 20]);
    // Fill one leaf to the brim, then thin out its neighbour until the two merge.
    (0..40).for_each(|serial| store.write(slot(serial * 100), &row));
    (1..=8).for_each(|serial| store.write(slot(serial), &row));
    for serial in 9..40 {
        store.erase(slot(serial * 100));
        store.flush().await;
        assert_eq!(fs::read_dir(directory.path().join("sled/blobs")).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn a_snapshot_left_by_a_killed_start_does_not_stop_the_next() {
    let directory = tempdir().unwrap();
    let store = open(directory.path()).unwrap();
    store.write(FIRST, b"row");
    store.flush().await;

    let image = crash_image(directory.path());
    fs::write(image.path().join("sled/snap.00000000000000FF.generating"), "half").unwrap();
    assert_eq!(open(image.path()).unwrap().read(FIRST).unwrap(), "row");
}

#[test]
fn settings_left_by_a_killed_first_start_do_not_stop_the_next() {
    let directory = tempdir().unwrap();
    let _store = open(directory.path()).unwrap();

    let image = crash_image(directory.path());
    fs::remove_file(image.path().join("sled/db")).unwrap();
    fs::remove_file(image.path().join("sled").join(tally::FILE)).unwrap();
    fs::write(image.path().join("sled/conf"), "segment_size: 10").unwrap();
    assert_eq!(open(image.path()).unwrap().load_state(), None);
}

#[test]
fn a_directory_in_use_is_refused_before_anything_in_it_is_touched() {
    let directory = tempdir().unwrap();
    let _store = open(directory.path()).unwrap();
    let snapshot = directory.path().join("sled/snap.00000000000000FF.generating");
    fs::write(&snapshot, "in progress").unwrap();

    let error = open(directory.path()).err().unwrap();
    assert!(format!("{error:#}").ends_with("another process is using it"), "{error:#}");
    assert!(snapshot.exists());
}
