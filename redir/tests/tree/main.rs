//! ReDiR over a table in memory, checked against brute force.

mod answers;
mod checks;
mod close_ids;
mod crashes;
mod interleavings;
mod junk;
mod model;
mod plain;
mod table;
mod tracking;
mod upkeep;
mod weights;

use keyquay_redir::Key;

/// The id whose first bytes are `prefix` and whose others are zero.
fn id(prefix: &[u8]) -> Key {
    Key::from_bytes(std::array::from_fn(|index| prefix.get(index).copied().unwrap_or(0)))
}

/// The table's key for a tree node of the model's namespace.
fn node_key(level: u8, index: u32) -> Key {
    Key::hash(format!("{},{level},{index}", model::NAMESPACE))
}
