//! `keyquay salvage`: makes a sound data directory of what can be read in a damaged one.

use std::path::PathBuf;
use std::sync::Arc;

use keyquay_node::{MemoryStore, Node, Store as _, SystemClock};

use super::client::output::report;

/// Copy what can be read of a damaged data directory into a new one, for a node on its own
#[derive(clap::Args)]
pub(super) struct Args {
    /// The damaged directory, which is left as it is
    #[arg(long, env = "KEYQUAY_DATA_DIR", value_name = "DIR", default_value = "keyquay-data")]
    data_dir: PathBuf,

    /// The new directory, which must be empty or not exist
    #[arg(long, value_name = "NEW_DIR")]
    into: PathBuf,
}

pub(super) fn run(Args { data_dir, into }: &Args) -> anyhow::Result<()> {
    // The old identity may be a member's, which must not speak for rows that it has lost.
    let founder = Arc::new(MemoryStore::default());
    Node::found_ring(founder.clone(), Arc::new(SystemClock), rand::make_rng())?;
    let state = founder.load_state().expect("founding a ring saves a state");
    let salvaged = crate::storage::salvage(data_dir, into, state)?;

    let missing = match salvaged.expected_rows {
        _ if salvaged.is_whole => "nothing is missing".to_owned(),
        Some(expected) if expected > salvaged.rows => {
            format!("at least {} of {expected} are missing", expected - salvaged.rows)
        }
        Some(expected) => format!("there were {expected}, and some may be missing or out of date"),
        None => "there is no record of how many there were".to_owned(),
    };
    let mut text = format!("recovered {} rows into {into:?}; {missing}\n", salvaged.rows);
    if !salvaged.is_whole {
        text += "a value that was removed, or a key that was blocked, may be served again\n";
    }
    Ok(report(text.as_bytes())?)
}
