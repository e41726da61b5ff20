//! nginx as a proxy, or returning a constant: a ceiling for anything that speaks HTTP here.

use std::fs;

use anyhow::{Result, ensure};

use super::Process;
use crate::load::http;
use crate::load::workload::{KEY, Workload, value};
use crate::rig::{Program, Rig};

pub(crate) const NGINX: Program = Program { name: "nginx", debian_package: "nginx" };

pub(crate) async fn start(rig: &Rig) -> Result<Vec<Process>> {
    let nginx = Process::new(rig, NGINX.command()?)?;
    let site = format!("server {{ listen {}; return 200 {}; }}", nginx.port, value());
    Ok(vec![run(nginx, &site).await?])
}

/// With deploy/nginx.conf in front of `nodes`, but without TLS.
pub(crate) async fn shipped(rig: &Rig, nodes: &[Process]) -> Result<Process> {
    let nginx = Process::new(rig, NGINX.command()?)?;
    let is_kept = |line: &&str| {
        !["ssl_", "listen 443", "listen [::]"].iter().any(|start| line.trim().starts_with(start))
    };
    let lines: Vec<_> =
        include_str!("../../../deploy/nginx.conf").lines().filter(is_kept).collect();
    let mut site = lines.join("\n").replace("/var/log/nginx/", "");
    site = site.replace("listen 5851", &format!("listen {}", nginx.port));
    for (number, node) in (1..=3).zip(nodes.iter().cycle()) {
        site = site.replace(&format!("10.0.0.{number}:5851"), &node.port.to_string());
    }
    ensure!(
        !site.contains("10.0.0."),
        "deploy/nginx.conf names a host that is not the benchmark's"
    );
    run(nginx, &site).await
}

async fn run(mut nginx: Process, site: &str) -> Result<Process> {
    // The paths that are built in can be written by root alone.
    let paths = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"];
    let paths = paths.map(|module| format!("{module}_temp_path temp;")).concat();
    // Root's workers would otherwise become a user that cannot enter the directory.
    let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
    let settings = format!(
        "daemon off; pid pid; {user} worker_processes auto; events {{ worker_connections 4096; }}
         http {{ access_log off; keepalive_requests 1000000000; {paths}\n{site}\n}}"
    );
    let home = nginx.home().to_owned();
    fs::write(home.join("nginx.conf"), settings)?;
    nginx.command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(home);
    nginx.spawn()?;
    nginx.wait_for(&http::get("/v1/status"), &[]).await?;
    Ok(nginx)
}

pub(crate) fn puts() -> Workload {
    Workload::new(http::post(&format!("/{KEY}"), &value()), &[&value()])
}

pub(crate) fn gets() -> Workload {
    Workload::new(http::get(&format!("/{KEY}")), &[&value()])
}
