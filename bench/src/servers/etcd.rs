//! etcd with its default settings, through its JSON gateway.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::Process;
use crate::load::workload::{KEY, TTL_SECS, Workload, value};
use crate::load::{Pool, http};
use crate::rig::{Program, Rig};

pub(crate) const ETCD: Program = Program { name: "etcd", debian_package: "etcd-server" };

/// A lease is etcd's TTL. Granting one for each put would double its work, and a single one for
/// all of them slows it too, so the puts share these.
const LEASE_IDS: std::ops::Range<u32> = 1..2001;

/// Starts a cluster, and grants the leases that [`puts`] name.
pub(crate) async fn start(rig: &Rig, count: usize) -> Result<Vec<Process>> {
    let members = (0..count).map(|_| Process::new(rig, ETCD.command()?));
    let mut members = members.collect::<Result<Vec<_>>>()?;
    let name = |member: &Process| format!("member{}", member.port());
    let cluster = members.iter().map(|one| format!("{}=http://{}", name(one), one.peer_port));
    let cluster = cluster.collect::<Vec<_>>().join(",");
    for member in &mut members {
        let flags = [
            format!("--name={}", name(member)),
            format!("--listen-client-urls=http://{}", member.port),
            format!("--advertise-client-urls=http://{}", member.port),
            format!("--listen-peer-urls=http://{}", member.peer_port),
            format!("--initial-advertise-peer-urls=http://{}", member.peer_port),
            format!("--initial-cluster={cluster}"),
        ];
        member.command.args(flags);
        member.spawn()?;
    }
    for member in &mut members {
        member.wait_for(&http::get("/health"), &[r#""health":"true""#]).await?;
    }
    let grant = |id| http::post("/v3/lease/grant", &format!(r#"{{"ID":{id},"TTL":{TTL_SECS}}}"#));
    let granted = format!(r#""TTL":"{TTL_SECS}""#);
    Pool::open(&[members[0].port()]).await?.send(LEASE_IDS, grant, &[granted]).await?;
    Ok(members)
}

pub(crate) fn puts() -> Workload {
    let value = BASE64_STANDARD.encode(value());
    let body = |id| format!(r#"{{"key":"{KEY}","value":"{value}","lease":{id}}}"#);
    Workload {
        templates: LEASE_IDS.map(|id| http::post("/v3/kv/put", &body(id))).collect(),
        expected: vec![r#""revision":""#.to_owned()],
    }
}

/// Transactions that put a key with a lease if it does not exist.
pub(crate) fn creates() -> Workload {
    let value = BASE64_STANDARD.encode(value());
    let is_absent = format!(r#"{{"key":"{KEY}","target":"CREATE","create_revision":0}}"#);
    let body = |id| {
        let put = format!(r#"{{"request_put":{{"key":"{KEY}","value":"{value}","lease":{id}}}}}"#);
        format!(r#"{{"compare":[{is_absent}],"success":[{put}]}}"#)
    };
    Workload {
        templates: LEASE_IDS.map(|id| http::post("/v3/kv/txn", &body(id))).collect(),
        expected: vec![r#""succeeded":true"#.to_owned()],
    }
}

pub(crate) fn gets() -> Workload {
    let request = http::post("/v3/kv/range", &format!(r#"{{"key":"{KEY}"}}"#));
    Workload::new(request, &[&format!(r#""value":"{}""#, BASE64_STANDARD.encode(value()))])
}
