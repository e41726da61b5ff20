//! The values of `--consistency`, which the client's commands and the operator's both take.

/// What to do without a majority of a key's replicas.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Level {
    Quorum,
    Available,
    One,
}
