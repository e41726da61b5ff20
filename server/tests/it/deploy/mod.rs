//! The files in `deploy/`.

mod faults;
mod local_ring;
mod partition;
mod proxies;
mod restarts;
mod rooms;
mod settings;
