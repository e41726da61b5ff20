//! The servers that are measured: how to start each, and how to put and get in its dialect.

pub(crate) mod etcd;
pub(crate) mod keyquay;
pub(crate) mod nats;
pub(crate) mod nginx;
mod process;
pub(crate) mod signaling;
pub(crate) mod usage;
pub(crate) mod webdis;

pub(crate) use process::Process;
