//! The store keeps within the memory and the disk that it is given.

use super::*;

#[tokio::test]
async fn large_rows_do_not_stay_in_memory_beyond_the_cache() {
    const ROWS: u64 = 6000;
    let directory = tempdir().unwrap();
    let (data_dir, cache_bytes) = (directory.path().into(), 1 << 20);
    let config = StorageConfig {
        data_dir,
        capacity_bytes: 1 << 30,
        cache_bytes,
        has_ballast: true,
        seeds: None,
    };
    let store = SledStore::open(&config).unwrap();
    (0..ROWS).for_each(|serial| store.write(slot(serial), &[7; 6000]));
    store.flush().await;

    // A row of a page that was evicted and read again is at another address.
    let read = || (0..ROWS).step_by(8).map(|serial| store.read(slot(serial)).unwrap());
    let first: Vec<_> = read().collect();
    let kept_pages =
        read().zip(&first).filter(|(row, first)| row.as_ptr() == first.as_ptr()).count();
    assert!(kept_pages * 8 * 6000 <= 9 << 20, "{kept_pages} pages were kept");
}

fn disk_use(directory: &Path) -> u64 {
    let bytes_of = |name| fs::metadata(directory.join(name)).map_or(0, |file| file.len());
    ["sled/db", "sled.new/db", "ballast"].map(bytes_of).iter().sum()
}

/// Small rows keep sled from reusing the pages of the large ones that were beside them.
#[tokio::test]
async fn compaction_keeps_the_disk_within_its_bound_and_every_change_made_meanwhile() {
    let rng = &mut StdRng::seed_from_u64(3);
    let directory = tempdir().unwrap();
    let (store, model) = (open(directory.path()).unwrap(), MemoryStore::default());
    let both: [&dyn Store; 2] = [&store, &model];
    let (mut large, mut compactions, mut last_use) = (Vec::new(), 0, 0);
    for serial in 0..100_000 {
        let slot = Slot { forget_at: Timestamp::from_micros(rng.random()), serial };
        let row = noise(rng, if serial % 4 == 0 { 100 } else { LARGEST_ROW_BYTES });
        both.iter().for_each(|store| store.write(slot, &row));
        large.extend((serial % 4 != 0).then_some(slot));
        if large.len() > 200 {
            let slot = large.swap_remove(rng.random_range(0..large.len()));
            both.iter().for_each(|store| store.erase(slot));
        }
        if serial % 16 == 0 {
            both.iter().for_each(|store| store.save_state(&row));
            store.flush().await;
            let used = disk_use(directory.path());
            assert!(used <= (7 + 32) << 20, "{used} bytes are used");
            compactions += usize::from(used + (4 << 20) < last_use);
            last_use = used;
            if compactions == 3 {
                break;
            }
        }
    }
    assert_eq!(compactions, 3);
    assert!(contents(&store) == contents(&model));
    drop(store);
    assert!(contents(&open(crash_image(directory.path()).path()).unwrap()) == contents(&model));
}

#[tokio::test]
async fn a_crash_at_any_step_of_a_compaction_loses_nothing() {
    let directory = tempdir().unwrap();
    let store = open(directory.path()).unwrap();
    store.write(FIRST, b"row");
    store.flush().await;

    for names in [["sled", "sled.new"], ["sled.old", "sled.new"], ["sled", "sled.old"]] {
        let image = crash_image(directory.path());
        fs::rename(image.path().join("sled"), image.path().join(names[0])).unwrap();
        let copy = crash_image(directory.path());
        fs::rename(copy.path().join("sled"), image.path().join(names[1])).unwrap();
        assert_eq!(open(image.path()).unwrap().read(FIRST).unwrap(), "row");
        assert!(!image.path().join(names[1]).exists());
    }
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn a_full_store_of_tiny_rows_that_are_refreshed_at_random_keeps_within_its_bound() {
    const CAPACITY: u64 = 16 << 20;
    // A value of one byte, as it is stored and as it is charged.
    let (row, rows) = ([7; 115], CAPACITY / (1 + keyquay_node::ROW_OVERHEAD_BYTES));
    let rng = &mut StdRng::seed_from_u64(4);
    let directory = tempdir().unwrap();
    let data_dir = directory.path().into();
    let config = StorageConfig {
        data_dir,
        capacity_bytes: CAPACITY,
        cache_bytes: 64 << 20,
        has_ballast: true,
        seeds: None,
    };
    let (store, mut slots) = (SledStore::open(&config).unwrap(), Vec::new());
    for serial in 0..3 * rows {
        slots.push(Slot { forget_at: Timestamp::from_micros(serial), serial });
        store.write(slots[slots.len() - 1], &row);
        if serial >= rows {
            store.erase(slots.swap_remove(rng.random_range(0..slots.len())));
        }
        if serial % 128 == 0 {
            store.flush().await;
            let used = disk_use(directory.path());
            assert!(used <= 7 * CAPACITY + (32 << 20), "{used} bytes are used");
        }
    }
}
