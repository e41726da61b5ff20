//! What false members, with ids just above its own, add to the cost of a member's join.

use anyhow::Result;

use super::{OUTSIDER, Source};
use crate::load::http::{self, Connection};
use crate::report::{Scorecard, Target};
use crate::rig::Rig;
use crate::servers::keyquay;

const FALSE_MEMBERS: u32 = 6;

/// Short, so that the case can wait for all that the join stored to expire.
const TTL: &str = "4s";

pub(super) async fn run(rig: &Rig, source: Source, scorecard: &mut Scorecard) -> Result<()> {
    let mut service = source.service(rig, 1).await?;
    let (port, node) = (service.port, service.nodes[0].port());
    let id = |above: u32| format!("{}{above:08x}", "5a".repeat(16));
    let join = async |from, namespace: &str, above, ttl: &str| {
        let body = format!(r#"{{"address":"host{above}:1","id":"{}","ttl":"{ttl}"}}"#, id(above));
        let request = http::post(&format!("/v1/namespaces/{namespace}/join"), &body);
        let before = keyquay::status(node).await?.stored_bytes;
        Connection::open_from(from, port).await?.send(&request).await?.ok()?;
        anyhow::Ok(keyquay::status(node).await?.stored_bytes as f64 - before as f64)
    };

    let usual_bytes = join(OUTSIDER, "quiet", 0, "1h").await?;
    for above in 1..=FALSE_MEMBERS {
        join(source.address(above), "crowded", above, "7d").await?;
    }
    let records = keyquay::status(node).await?.records;
    let crowded_bytes = join(OUTSIDER, "crowded", 0, TTL).await?;
    let lookup = http::get(&format!("/v1/namespaces/crowded/lookup/{}", id(0)));
    Connection::open(port).await?.send(&lookup).await?.check(&[r#""address":"host0:1""#])?;
    keyquay::wait_until_holding(&mut service.nodes[0], records.try_into()?).await?;

    let what = format!("{source}: a join's bytes, against the usual");
    scorecard.judge(&what, crowded_bytes / usual_bytes, "×", Target::AtMost(10.0));
    Ok(())
}
