//! `keyquay init`: founds a ring, on purpose and once.

use std::path::PathBuf;

use super::client::output::report;

/// Found a new ring: prepare the data directory of its first node, which the others then join
#[derive(clap::Args)]
pub(super) struct Args {
    /// The directory that `keyquay serve` will be given
    #[arg(long, env = "KEYQUAY_DATA_DIR", value_name = "DIR", default_value = "keyquay-data")]
    data_dir: PathBuf,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let id = crate::server::found_ring(&args.data_dir)?;
    Ok(report(format!("founded a ring in {:?}, as member {id}\n", args.data_dir).as_bytes())?)
}
