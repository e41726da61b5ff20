//! Checks lookups against brute force, and counts what joins and lookups cost, for 1 to 32,768
//! members in a table in memory. Then compares ids that lie close together with hashed ones, and
//! counts what false members make a join store.
//!
//!     cargo run --release -p keyquay-redir --example measure

#[path = "../tests/tree/model.rs"]
mod model;
#[path = "../tests/tree/table.rs"]
mod table;

use std::process::ExitCode;
use std::time::Instant;

use keyquay_redir::Key;
use model::{Model, Stored, numbered};
use table::State;

const TREES_A_SIZE: u64 = 4;
const LOOKUPS_A_TREE: usize = 2000;
const JOINS_A_TREE: usize = 200;

/// The means over the trees of one size.
#[derive(Default)]
struct Costs {
    lookup_gets: f64,
    join_gets: f64,
    join_puts: f64,
    join_entries: f64,
}

fn main() -> ExitCode {
    println!(
        "| Members | Wrong lookups | Gets a lookup | Gets a join | Puts a join | Entries a join reads |"
    );
    println!("|--:|--:|--:|--:|--:|--:|");
    let mut all_right = true;
    for size in (0..=15).map(|power| 1 << power) {
        let (mut wrong, mut costs) = (0, Costs::default());
        for seed in 0..TREES_A_SIZE {
            let mut model = Model::new(seed, 10);
            model.churn_up_to(size);
            wrong += model.wrong_of(LOOKUPS_A_TREE);
            costs.lookup_gets += model.warm_gets(LOOKUPS_A_TREE) / TREES_A_SIZE as f64;
            for _ in 0..JOINS_A_TREE {
                let [gets, puts, entries] = cost_of_one_more(&mut model);
                let joins = TREES_A_SIZE as f64 * JOINS_A_TREE as f64;
                costs.join_gets += gets as f64 / joins;
                costs.join_puts += puts as f64 / joins;
                costs.join_entries += entries as f64 / joins;
            }
        }
        let Costs { lookup_gets, join_gets, join_puts, join_entries } = costs;
        println!(
            "| {size} | {wrong} | {lookup_gets:.2} | {join_gets:.2} | {join_puts:.2} | {join_entries:.0} |"
        );
        all_right &= wrong == 0 && lookup_gets <= 1.5;
    }
    all_right &= close_ids_cost_little();
    all_right &= false_members_cost_little();
    if all_right { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn close_ids_cost_little() -> bool {
    println!("\n| 5,000 members | Gets | Puts | Entries read | Time |\n|---|--:|--:|--:|--:|");
    let hashed = (1..=5000).map(|number: usize| Key::hash(number.to_string())).collect();
    let close = (1..=5000).map(numbered).collect();
    let cases: [(_, Vec<_>); 2] = [("Hashed ids", hashed), ("The ids 1 to 5,000", close)];
    let [hashed, close] = cases.map(|(name, ids)| {
        let (mut model, began) = (Model::new(0, 10), Instant::now());
        model.join_find_and_leave(&ids);
        let (time, State { gets, puts, entries_read, .. }) =
            (began.elapsed(), &*model.table.state());
        println!("| {name} | {gets} | {puts} | {entries_read} | {time:.2?} |");
        time
    });
    close <= 20 * hashed
}

fn false_members_cost_little() -> bool {
    println!("\n| A join for 60 s | Entries | Bytes | Longest life |\n|---|--:|--:|--:|");
    let id = Key::from("7777777777777777777777777777777777777700");
    let [usual, attacked] =
        [("Alone", false), ("Below six false members", true)].map(|(name, is_attacked)| {
            let mut model = Model::new(0, 10);
            if is_attacked {
                model.plant_false_members_above(id);
            }
            let stored = model.measured_join(id);
            let Stored { entries, bytes, longest_life } = stored;
            println!("| {name} | {entries} | {bytes} | {} s |", longest_life.as_secs());
            stored
        });
    attacked.bytes <= 10 * usual.bytes && attacked.longest_life <= model::ttl().as_duration()
}

/// The gets, puts and entries read of a first join, which is then undone.
fn cost_of_one_more(model: &mut Model) -> [usize; 3] {
    let id = model.random_key();
    let counts = |model: &Model| {
        let state = model.table.state();
        [state.gets, state.puts, state.entries_read]
    };
    let before = counts(model);
    model.join(id);
    let after = counts(model);
    model.leave(id);
    std::array::from_fn(|index| after[index] - before[index])
}
