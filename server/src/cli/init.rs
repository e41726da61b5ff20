//! `keyquay init`: founds a ring, on purpose and once.

use std::io::{self, Write as _};
use std::path::PathBuf;

/// Found a new ring: prepare the data directory of its first node, which the others then join
#[derive(clap::Args)]
pub(super) struct Args {
    /// The directory that `keyquay serve` will be given
    #[arg(long, env = "KEYQUAY_DATA_DIR", value_name = "DIR", default_value = "keyquay-data")]
    data_dir: PathBuf,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let id = crate::server::found_ring(&args.data_dir)?;
    Ok(writeln!(io::stdout(), "founded a ring in {:?}, as member {id}", args.data_dir)?)
}
