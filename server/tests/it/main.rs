//! Tests of the real binary over real sockets. They are one program, so that it is linked once.

// Clippy exempts only the test functions themselves, and not what they call.
#![allow(clippy::unwrap_used)]

mod harness;

mod access;
mod admin;
mod claims;
mod client;
mod connections;
mod deploy;
mod durability;
mod elect;
mod fairness;
mod founding;
mod gateway;
mod groups;
mod libraries;
mod lifecycle;
mod log;
mod manual;
mod peers;
mod recipes;
mod ring;
mod ring_watch;
mod rooms;
mod startup;
