//! Whole rings of real nodes in one process, on a paused clock, repeatable from a seed.
#![allow(clippy::unwrap_used)]

mod canary;
mod churn;
mod clocks;
mod leader;
mod membership;
mod placement;
mod refusals;
mod replace;
mod ring;
mod rooms;
mod service;
mod stopping;
mod trial;
mod watches;
mod world;

/// The server's own, and quicker than the system's at this many small messages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
