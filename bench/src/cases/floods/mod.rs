//! What one address, or one network, can cost a node and its other clients.

mod members;
mod pages;
mod waiters;

use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use super::{positive, seconds};
use crate::report::Scorecard;
use crate::rig::{Rig, allow_connections};
use crate::servers::keyquay::Launcher;
use crate::servers::{Process, nginx};

/// A client in another network than any flood's.
const OUTSIDER: Ipv4Addr = Ipv4Addr::new(127, 0, 2, 1);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The flood to run
    #[arg(value_name = "FLOOD", ignore_case = true)]
    flood: Kind,

    /// How many connections a flood of pages has
    #[arg(long, value_name = "N", default_value = "1,000", value_parser = positive)]
    size: u32,

    /// How long each measurement lasts
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = seconds)]
    duration: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Asks for full pages, and reads nothing
    Unread,
    /// Reads full pages as fast as it can
    Hasty,
    /// Holds waiting gets on a key that others put to
    Waiters,
    /// Crowds a namespace's member with false ones
    Members,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    allow_connections(2 * u64::from(options.size))?;
    nginx::NGINX.command()?;
    let mut scorecard = Scorecard::new();
    for (behind_nginx, addresses) in [(false, 1), (false, 256), (true, 1), (true, 256)] {
        let source = Source { behind_nginx, addresses };
        eprintln!("{source}");
        match options.flood {
            Kind::Unread => pages::unread(rig, source, options, &mut scorecard).await?,
            Kind::Hasty => pages::hasty(rig, source, options, &mut scorecard).await?,
            Kind::Waiters => waiters::run(rig, source, options, &mut scorecard).await?,
            Kind::Members => members::run(rig, source, &mut scorecard).await?,
        }
    }
    println!("{scorecard}");
    Ok(())
}

/// Where a flood comes from, and by which way.
#[derive(Clone, Copy)]
struct Source {
    behind_nginx: bool,
    addresses: u32,
}

/// Nodes, and the port at which all their clients call.
struct Service {
    nodes: Vec<Process>,
    port: u16,
    _nginx: Option<Process>,
}

impl Source {
    fn address(self, number: u32) -> Ipv4Addr {
        Ipv4Addr::new(127, 0, 1, ((1 + number % self.addresses) % 256) as u8)
    }

    async fn service(self, rig: &Rig, size: usize) -> Result<Service> {
        let flags: &[&str] =
            if self.behind_nginx { &["--trusted-proxy", "127.0.0.1"] } else { &[] };
        let nodes = Launcher::new(rig, &rig.binary, flags).start(size).await?;
        let nginx = if self.behind_nginx { Some(nginx::shipped(rig, &nodes).await?) } else { None };
        Ok(Service { port: nginx.as_ref().unwrap_or(&nodes[0]).port(), nodes, _nginx: nginx })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = if self.addresses == 1 { "One address" } else { "One network" };
        write!(f, "{from}{}", if self.behind_nginx { " behind nginx" } else { "" })
    }
}
