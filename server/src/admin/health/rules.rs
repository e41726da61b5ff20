//! The rules. Each says what clients get and what to do, and has an alert in deploy/prometheus.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use keyquay_protocol::json::{CanaryReport, CensusMember, NotRetired};

use super::{Facts, listed};
use crate::admin::history::Sample;
use crate::admin::overview::Audience;

/// The part of a member's capacity, or of the memory for requests, that counts as nearly all.
const NEARLY_FULL: f64 = 0.9;

/// Equal members can fill more of their capacity than this, whatever their number.
const LEAST_USABLE: f64 = 0.75;

/// The leader takes a census far more often than this, and a second more for every two members.
const STALE_CENSUS_SECS: u64 = 30;

pub(in crate::admin) struct Rule {
    pub(in crate::admin) name: &'static str,
    /// Clients or their data are affected now.
    pub(in crate::admin) is_critical: bool,
    pub(super) check: fn(&Facts) -> Option<String>,
}

macro_rules! rules {
    (critical: $($critical:ident),+; warning: $($warning:ident),+;) => {&[
        $(Rule { name: stringify!($critical), is_critical: true, check: $critical },)+
        $(Rule { name: stringify!($warning), is_critical: false, check: $warning },)+
    ]};
}

/// In the order in which an operator should read them.
pub(in crate::admin) const RULES: &[Rule] = rules! {
    critical: keys_unavailable, requests_failing, values_lost;
    warning: node_not_ready, keys_at_risk, members_down, zone_down, under_replicated, refusing_puts,
        disk_full, nearly_full, short_of_room, member_not_retired, members_not_ready,
        upgrade_unfinished, clock_adrift, no_leader, vital_zones, capacity_unusable,
        short_of_memory, canary_missing, slow_reads, tokens_not_reloaded;
};

fn keys_unavailable(facts: &Facts) -> Option<String> {
    let keys = keys(facts.outlook.coverage.unavailable)?;
    let remedy = match facts.outlook.members.iter().any(|member| !member.is_up) {
        true => " Bring back the members that are down, or mend the network to them.",
        false => "",
    };
    Some(format!("{keys} cannot be read or written through this node.{remedy}"))
}

fn requests_failing(facts: &Facts) -> Option<String> {
    let all = |sample: &Sample| sample.answered + sample.refused + sample.failed;
    let share = part(facts, |sample| sample.failed, all).filter(|share| *share > 0.01)?;
    Some(format!("{} of this node's requests are failing for want of replicas.", percent(share)))
}

fn values_lost(facts: &Facts) -> Option<String> {
    let text = "In the last hour, a value that the canary put has gone before its time.";
    facts.has_lately_lost_a_value.then(|| text.to_owned())
}

fn node_not_ready(facts: &Facts) -> Option<String> {
    Some(format!("This node is not ready: {}.", facts.not_ready.as_ref()?))
}

fn keys_at_risk(facts: &Facts) -> Option<String> {
    let Facts { outlook, replicas, .. } = facts;
    let keys = keys(outlook.coverage.at_risk).filter(|_| !outlook.is_lone)?;
    let members = outlook.members.len();
    let remedy = if outlook.members.iter().any(|member| !member.is_up) {
        "Bring back the members that are down.".to_owned()
    } else if *replicas < 3 {
        format!("It takes --replicas 3 to outlast one, and this ring has {replicas}.")
    } else if members < *replicas {
        format!("The ring has only {members} of the {replicas} members that it needs. Add more.")
    } else {
        "Copies are still being made.".to_owned()
    };
    Some(format!("{keys} are served, but would not survive the loss of one more member. {remedy}"))
}

fn members_down(facts: &Facts) -> Option<String> {
    let down = facts.outlook.members.iter().filter(|member| !member.is_up);
    Some(format!("{} down.", facts.subject(down.map(|member| member.id))?))
}

fn zone_down(facts: &Facts) -> Option<String> {
    let members = facts.census.as_ref()?.members.iter();
    let down = members.filter(|member| member.not_retired == Some(NotRetired::ZoneDown));
    let zones = listed("Zone", BTreeSet::from_iter(down.map(|member| member.zone.clone())))?;
    Some(format!(
        "{zones} down. A whole zone's copies are not made again elsewhere, since that could fill \
         the others. Bring it back, start a new node in it, or `keyquay admin forget` its members."
    ))
}

fn under_replicated(facts: &Facts) -> Option<String> {
    let Facts { outlook, replicas, .. } = facts;
    let keys = keys(outlook.coverage.under_replicated).filter(|_| !outlook.is_lone)?;
    let remedy = match replicas.saturating_sub(outlook.members.len()) {
        0 => String::new(),
        lacking => format!(" Each copy needs a member of its own, so add {lacking} more."),
    };
    Some(format!("{keys} have fewer than {replicas} copies within reach.{remedy}"))
}

fn refusing_puts(facts: &Facts) -> Option<String> {
    let share = part(facts, |sample| sample.no_room, |sample| sample.no_room + sample.stored);
    let share = percent(share.filter(|share| *share > 0.1)?);
    Some(format!(
        "{share} of this node's puts are refused for want of room. If no heavy client explains \
         that, raise --capacity or add a node."
    ))
}

fn disk_full(facts: &Facts) -> Option<String> {
    let text = "This node's disk is full, so it stores nothing new. Free some space.";
    facts.outlook.is_disk_full.then(|| text.to_owned())
}

fn nearly_full(facts: &Facts) -> Option<String> {
    let full =
        counted(facts, |it| it.stored_bytes as f64 > NEARLY_FULL * it.capacity_bytes as f64)?;
    Some(format!("{full} over {} full. Raise --capacity, or add a node.", percent(NEARLY_FULL)))
}

fn short_of_room(facts: &Facts) -> Option<String> {
    let short = counted(facts, |member| member.short_of_room)?;
    Some(format!("{short} short of room, and missing copies. Raise --capacity, or add a node."))
}

fn member_not_retired(facts: &Facts) -> Option<String> {
    let kept = |reason| {
        let kept = counted(facts, |member| member.not_retired == Some(reason))?;
        Some(format!("{kept} not retired, since {reason}."))
    };
    let reasons = [NotRetired::NoMajority, NotRetired::MightLoseWrites, NotRetired::Copying];
    let kept = reasons.into_iter().find_map(kept)?;
    Some(format!("{kept} For one that is gone for good, use `keyquay admin forget`."))
}

fn members_not_ready(facts: &Facts) -> Option<String> {
    Some(format!("{} up, but not ready.", counted(facts, |member| member.up && !member.ready)?))
}

fn upgrade_unfinished(facts: &Facts) -> Option<String> {
    let most_kinds = facts.census.as_ref()?.members.iter().map(|it| it.row_kinds).max()?;
    let old = counted(facts, |member| member.up && member.row_kinds < most_kinds)?;
    Some(format!(
        "{old} on an older release, so copies are not repaired between old and new. Finish the \
         upgrade."
    ))
}

fn clock_adrift(facts: &Facts) -> Option<String> {
    let adrift = counted(facts, |member| member.clock_offset_ms.unsigned_abs() > 1000)?;
    Some(format!("{adrift} over a second from the others' clocks. Repair time synchronisation."))
}

fn no_leader(facts: &Facts) -> Option<String> {
    let age_secs = facts.census.as_ref().map(|it| facts.now_secs.saturating_sub(it.taken_at));
    let stale_secs = STALE_CENSUS_SECS + facts.outlook.members.len() as u64 / 2;
    let is_led = facts.has_leader && age_secs.is_some_and(|age| age <= stale_secs);
    let text = "No leader has counted the ring lately, so no lost member is replaced, and the \
                members' figures may be old.";
    (!is_led && !facts.outlook.is_lone).then(|| text.to_owned())
}

fn vital_zones(facts: &Facts) -> Option<String> {
    let census = facts.census.as_ref().filter(|_| !facts.outlook.is_lone)?;
    let vital = listed("Zone", census.vital_zones.iter().cloned())?;
    let members_in = |zone: &String| census.members.iter().filter(|it| it.zone == *zone).count();
    let has_half = |zone: &&String| 2 * members_in(zone) >= census.members.len();
    let cost = match (&census.vital_zones[..], census.vital_zones.iter().find(has_half)) {
        ([_], Some(_)) => "without it no key could be served".to_owned(),
        ([_], None) => "without it some keys could not be served".to_owned(),
        (_, Some(zone)) => format!("each is needed to serve some keys, and {zone} to serve any"),
        (_, None) => "each is needed to serve some keys".to_owned(),
    };
    let zones = BTreeSet::from_iter(census.members.iter().map(|member| &member.zone));
    let remedy = match zones.len() {
        count @ ..3 => format!("It takes three zones to outlast one, and the ring has {count}."),
        _ if facts.replicas < 3 => "It takes --replicas 3 to outlast one.".to_owned(),
        _ => "Add members to the other zones, until none has half of them.".to_owned(),
    };
    Some(format!("{vital} a single point of failure: {cost}. {remedy}"))
}

fn capacity_unusable(facts: &Facts) -> Option<String> {
    let census = facts.census.as_ref().filter(|census| census.usable_share < LEAST_USABLE)?;
    let wasted = ByteSize(((1.0 - census.usable_share) * census.capacity_bytes as f64) as u64);
    let has_zones = census.members.iter().any(|member| !member.zone.is_empty());
    let parts = if has_zones { "zones or members" } else { "members" };
    Some(format!(
        "{} of the ring's capacity can be filled, and {wasted} cannot, since its {parts} are too \
         unequal for their number. Give the smallest more --capacity, or add nodes.",
        percent(census.usable_share)
    ))
}

fn short_of_memory(facts: &Facts) -> Option<String> {
    let text = "--request-memory is nearly used up, so the heaviest clients are cut off.";
    (facts.memory_used >= NEARLY_FULL).then(|| text.to_owned())
}

fn canary_missing(facts: &Facts) -> Option<String> {
    let missing = canary(facts).filter(|canary| canary.missing > 0)?.missing;
    Some(format!("The canary cannot find {missing} of its values."))
}

fn slow_reads(facts: &Facts) -> Option<String> {
    let p95_ms = canary(facts).filter(|canary| canary.p95_ms > 500.0)?.p95_ms;
    Some(format!("One of the canary's reads in twenty takes over {p95_ms:.0} ms."))
}

fn tokens_not_reloaded(facts: &Facts) -> Option<String> {
    let fault = facts.tokens_fault.as_deref()?;
    let cause = if facts.audience == Audience::Operator { fault } else { "its log says why" };
    Some(format!("This node still has its old tokens, since the new file was refused: {cause}."))
}

fn canary(facts: &Facts) -> Option<&CanaryReport> {
    facts.census.as_ref()?.canary.as_ref()
}

/// The members of the census of which something holds, as the start of a sentence.
fn counted(facts: &Facts, is_so: impl Fn(&CensusMember) -> bool) -> Option<String> {
    let members = facts.census.as_ref()?.members.iter();
    facts.subject(members.filter(|member| is_so(member)).map(|member| member.id))
}

/// What part `some` are of `all` in the recent traffic, if there was any.
fn part(facts: &Facts, some: fn(&Sample) -> f32, all: fn(&Sample) -> f32) -> Option<f64> {
    let sum = |count: fn(&Sample) -> f32| f64::from(facts.traffic.iter().map(count).sum::<f32>());
    (sum(all) > 0.0).then(|| sum(some) / sum(all))
}

/// A share of all keys as the start of a sentence, unless it is none.
fn keys(share: f64) -> Option<String> {
    (share > 0.0).then(|| format!("{} of keys", percent(share)))
}

/// Never rounded to none, or to all.
fn percent(share: f64) -> String {
    match share {
        ..0.01 => "Under 1%".to_owned(),
        0.999_999.. => "100%".to_owned(),
        _ => format!("{:.0}%", (100.0 * share).min(99.0)),
    }
}
