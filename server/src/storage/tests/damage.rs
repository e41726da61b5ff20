//! Damage is noticed and can be salvaged, and what a power cut leaves is not taken for it.

use super::*;

type Rows = Vec<(Slot, Bytes)>;

/// A closed store that has had a restart, and has reused segments. Gives its rows too.
async fn well_used() -> (TempDir, Rows) {
    let rng = &mut StdRng::seed_from_u64(1);
    let (mut directory, mut slots) = (tempdir().unwrap(), Vec::new());
    let mut rows = Vec::new();
    for life in 0..2 {
        let store = open(directory.path()).unwrap();
        store.save_state(&noise(rng, 9000));
        for serial in life * 2500..(life + 1) * 2500 {
            slots.push(Slot { forget_at: Timestamp::from_micros(rng.random()), serial });
            store.write(slots[slots.len() - 1], &noise(rng, 1500));
            if rng.random_ratio(1, 2) {
                store.erase(slots.swap_remove(rng.random_range(0..slots.len())));
            }
            if serial % 100 == 99 {
                store.flush().await;
            }
        }
        rows = contents(&store).0;
        let image = crash_image(directory.path());
        drop(store);
        directory = image;
    }
    (directory, rows)
}

fn edit(directory: &Path, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let path = directory.join("sled").join(file);
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The rows, or `None` if the store is refused as damaged.
fn rows_in(directory: &Path) -> Option<Rows> {
    match open(directory) {
        Ok(store) => Some(contents(&store).0),
        Err(error) => {
            assert!(format!("{error:#}").contains("sled/db is damaged"), "{error:#}");
            None
        }
    }
}

#[tokio::test]
async fn a_damaged_log_opens_whole_or_not_at_all_and_a_flipped_bit_costs_few_rows() {
    let (original, rows) = well_used().await;
    let mut refused = 0;
    for seed in 0..12 {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let image = crash_image(original.path());
        edit(image.path(), "db", |log| {
            let at = rng.random_range(0..log.len());
            match seed % 4 {
                0 => log.truncate(at),
                1 => log[at / SEGMENT_BYTES * SEGMENT_BYTES + at % 20] ^= 1,
                _ => log[at] ^= 1 << rng.random_range(0..8),
            }
        });
        if let Some(found) = rows_in(image.path()) {
            assert!(found == rows);
            continue;
        }
        refused += 1;

        // After the refusal, which must have spoiled nothing.
        let new = tempdir().unwrap();
        let salvaged = salvage(image.path(), new.path(), Bytes::new()).unwrap();
        let found = rows_in(crash_image(new.path()).path()).unwrap();
        assert_eq!(salvaged.rows, found.len() as u64);
        assert_eq!(salvaged.expected_rows, Some(rows.len() as u64));
        assert_eq!(salvaged.is_whole, found == rows);
        let missing = rows.iter().filter(|row| found.binary_search(row).is_err()).count();
        assert!(seed % 4 == 0 || missing <= 30, "{missing} rows are missing");
        assert!(
            rows_in(crash_image(image.path()).path()).is_none(),
            "a second start took it for whole"
        );
    }
    assert!(refused >= 4, "only {refused} were refused");
}

#[tokio::test]
async fn a_log_that_lacks_a_whole_segment_keeps_the_others_for_salvage() {
    let (original, rows) = well_used().await;
    let segments = fs::read(original.path().join("sled/db")).unwrap().len().div_ceil(SEGMENT_BYTES);
    for segment in 0..segments {
        let image = crash_image(original.path());
        edit(image.path(), "db", |log| log.chunks_mut(SEGMENT_BYTES).nth(segment).unwrap().fill(0));
        let rows_left =
            || salvage(image.path(), tempdir().unwrap().path(), Bytes::new()).unwrap().rows;
        let before = rows_left();
        match rows_in(image.path()) {
            Some(found) => assert!(found == rows, "segment {segment}"),
            None => assert!(rows_left() >= before, "segment {segment}"),
        }
    }
}

#[tokio::test]
async fn a_log_that_is_deleted_or_replaced_by_an_older_one_is_refused() {
    let directory = tempdir().unwrap();
    let store = open(directory.path()).unwrap();
    let older = crash_image(directory.path());
    store.write(FIRST, b"row");
    store.flush().await;

    let image = crash_image(directory.path());
    fs::copy(older.path().join("sled/db"), image.path().join("sled/db")).unwrap();
    assert_eq!(rows_in(image.path()), None);
    fs::remove_file(image.path().join("sled/db")).unwrap();
    assert_eq!(rows_in(image.path()), None);
    drop(store);
    fs::remove_dir_all(directory.path().join("sled")).unwrap();
    assert_eq!(rows_in(directory.path()), None);
}

#[tokio::test]
async fn damage_to_any_other_file_loses_nothing() {
    let (original, rows) = well_used().await;
    let names = fs::read_dir(original.path().join("sled")).unwrap().flatten();
    for name in names.map(|file| file.file_name().into_string().unwrap()).filter(|it| it != "db") {
        let image = crash_image(original.path());
        edit(image.path(), &name, |bytes| bytes[14] ^= 1);
        let new = tempdir().unwrap();
        let found = rows_in(image.path()).or_else(|| {
            assert!(salvage(image.path(), new.path(), Bytes::new()).unwrap().is_whole, "{name}");
            rows_in(crash_image(new.path()).path())
        });
        assert!(found.unwrap() == rows, "{name}");
    }
}

#[tokio::test]
async fn a_row_that_sled_has_lost_without_a_trace_in_the_log_is_noticed() {
    let directory = tempdir().unwrap();
    let store = open(directory.path()).unwrap();
    store.write(FIRST, b"row");
    store.flush().await;
    store.save_state(b"state");
    store.flush().await;
    let image = crash_image(directory.path());
    let config = sled::Config::new().path(image.path().join("sled")).segment_size(SEGMENT_BYTES);
    let db = config.open().unwrap();
    db.remove(key_of(FIRST)).and_then(|_| db.flush()).unwrap();

    assert_eq!(rows_in(crash_image(image.path()).path()), None);

    // As a release that keeps no tallies leaves it.
    fs::remove_file(image.path().join("sled").join(tally::FILE)).unwrap();
    assert_eq!(rows_in(crash_image(image.path()).path()), Some(Vec::new()));
}

/// Of the blocks that were written since the last sync, a power cut spares any.
#[tokio::test]
async fn a_power_cut_is_not_taken_for_damage() {
    let (directory, _) = well_used().await;
    let store = open(directory.path()).unwrap();
    let rng = &mut StdRng::seed_from_u64(2);
    let mut reuses = 0;
    for round in 0..24 {
        let before = crash_image(directory.path());
        let rows = contents(&store).0;
        // Less than a segment, which sled would sync and then reuse another.
        let news = (0..6).map(|index| slot(10_000 + round * 6 + index));
        news.for_each(|slot| store.write(slot, &[7; LARGEST_ROW_BYTES]));
        store.flush().await;

        let after = fs::read(directory.path().join("sled/db")).unwrap();
        edit(before.path(), "db", |log| {
            let mut headers = log.chunks(SEGMENT_BYTES).zip(after.chunks(SEGMENT_BYTES));
            reuses += usize::from(headers.any(|(old, new)| old[..20] != new[..20]));
            log.resize(after.len().max(log.len()), 0);
            for (old, new) in log.chunks_mut(4096).zip(after.chunks(4096)) {
                let is_header = new[..20.min(new.len())] != old[..20.min(new.len())];
                if rng.random_ratio(if is_header { 2 } else { 3 }, 4) {
                    old[..new.len()].copy_from_slice(new);
                }
            }
        });
        let found = rows_in(before.path()).expect("it was taken for damage");
        assert!(rows.iter().all(|row| found.binary_search(row).is_ok()));
    }
    assert!(reuses > 0, "no cut fell in a reused segment");
}

#[tokio::test]
async fn a_value_that_looks_like_part_of_the_log_is_not_salvaged_as_one() {
    let messages_of = async |row: &[u8]| {
        let directory = tempdir().unwrap();
        let store = open(directory.path()).unwrap();
        let path = directory.path().join("sled/db");
        let start = fs::read(&path).unwrap().len();
        store.write(slot(row.len() as u64), row);
        store.flush().await;
        (fs::read(path).unwrap().split_off(start), crash_image(directory.path()))
    };
    let (forged, _) = messages_of(b"forged").await;
    let (_, image) = messages_of(&[b"start", &*forged, b"end"].concat()).await;

    edit(image.path(), "db", |log| {
        let start = log.windows(5).position(|bytes| bytes == b"start").unwrap();
        log[start] ^= 1;
    });
    assert_eq!(salvage(image.path(), tempdir().unwrap().path(), Bytes::new()).unwrap().rows, 0);
}
