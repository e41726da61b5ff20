use std::fs;

use keyquay_node::{Coverage, MemberState};
use serde_json::json;

use super::*;

fn id(byte: u8) -> NodeId {
    NodeId::from_bytes([byte; 20])
}

/// A ring of three with nothing wrong.
fn calm() -> Facts {
    let counted = [0xaa, 0xbb, 0xcc].map(|byte| {
        json!({
            "id": id(byte), "public_url": "", "up": true, "ready": true, "records": 0,
            "stored_bytes": 0, "capacity_bytes": 100, "clock_offset_ms": 0, "row_kinds": 6,
            "zone": format!("z{byte}"), "share": 1,
        })
    });
    let canary = json!({
        "puts": 9, "reads": 9, "missing": 0, "lost": 0, "mean_ms": 1, "median_ms": 1, "p95_ms": 1,
    });
    let census = json!({
        "leader": id(0xaa), "epoch": 1, "taken_at": 0, "members": counted, "records": 0,
        "stored_bytes": 0, "capacity_bytes": 4096, "under_replicated_ranges": 0, "canary": canary,
        "usable_share": 1, "vital_zones": [],
    });
    let member = |byte| MemberState { id: id(byte), address: format!("n{byte}:1"), is_up: true };
    Facts {
        outlook: Outlook { members: [0xaa, 0xbb, 0xcc].map(member).into(), ..Outlook::default() },
        census: serde_json::from_value(census).unwrap(),
        replicas: 3,
        has_leader: true,
        traffic: vec![Sample { answered: 50.0, stored: 5.0, ..Sample::default() }],
        ..Facts::default()
    }
}

fn census(facts: &mut Facts) -> &mut Census {
    facts.census.as_mut().unwrap()
}

fn counted(facts: &mut Facts) -> &mut keyquay_protocol::json::CensusMember {
    &mut census(facts).members[1]
}

fn canary(facts: &mut Facts) -> &mut keyquay_protocol::json::CanaryReport {
    census(facts).canary.as_mut().unwrap()
}

#[test]
fn each_rule_finds_its_own_trouble_and_no_other() {
    use keyquay_protocol::json::NotRetired::{MightLoseWrites, ZoneDown};
    type Harm = fn(&mut Facts);
    let cases: &[(Harm, &str)] = &[
        (|it| it.outlook.coverage.unavailable = 0.996, "99% of keys cannot be read"),
        (|it| it.traffic[0].failed = 50.0, "50% of this node's requests are failing"),
        (|it| it.has_lately_lost_a_value = true, "gone before its time"),
        (|it| it.not_ready = Some("leaving".into()), "not ready: leaving."),
        (|it| it.outlook.coverage.at_risk = 0.001, "Under 1% of keys are served, but"),
        (|it| it.outlook.members[1].is_up = false, "Member bbbbbbbb is down."),
        (|it| counted(it).not_retired = Some(ZoneDown), "Zone z187 is down."),
        (|it| it.outlook.coverage.under_replicated = 1.0, "100% of keys have fewer than 3"),
        (|it| it.traffic[0].no_room = 15.0, "75% of this node's puts are refused"),
        (|it| it.outlook.is_disk_full = true, "disk is full"),
        (|it| counted(it).stored_bytes = 91, "bbbbbbbb is over 90% full"),
        (|it| counted(it).short_of_room = true, "bbbbbbbb is short of room"),
        (|it| counted(it).not_retired = Some(MightLoseWrites), "might lack writes"),
        (|it| counted(it).ready = false, "bbbbbbbb is up, but not ready"),
        (|it| counted(it).row_kinds = 7, "aaaaaaaa and cccccccc are on an older release"),
        (|it| counted(it).clock_offset_ms = -1500, "bbbbbbbb is over a second"),
        (|it| it.now_secs = 32, "No leader"),
        (|it| census(it).vital_zones = vec!["z187".into()], "without it some keys"),
        (
            |it| census(it).usable_share = 0.5,
            "50% of the ring's capacity can be filled, and 2.0 KiB",
        ),
        (|it| it.memory_used = 0.95, "--request-memory"),
        (|it| canary(it).missing = 2, "cannot find 2"),
        (|it| canary(it).p95_ms = 800.0, "over 800 ms"),
        (|it| it.tokens_fault = Some("/etc/tokens, line 2".into()), "its log says why"),
    ];
    assert_eq!((calm().concerns(), cases.len()), (Vec::new(), RULES.len()));
    for ((harm, words), rule) in cases.iter().zip(RULES) {
        let mut facts = calm();
        harm(&mut facts);
        let found = facts.concerns();
        assert!(matches!(&found[..], [it] if it.rule == rule.name), "{}: {found:?}", rule.name);
        assert!(found[0].text.contains(words), "{found:?}");
    }
}

#[test]
fn only_the_operator_is_told_which_machine_is_down() {
    let mut facts = Facts { audience: Audience::Operator, ..calm() };
    facts.outlook.members[1].is_up = false;
    assert_eq!(facts.concerns()[0].text, "Member bbbbbbbb (n187:1) is down.");
}

#[test]
fn a_large_ring_at_rest_may_go_a_minute_without_a_census() {
    let mut facts = Facts { now_secs: 60, ..calm() };
    facts.outlook.members = vec![facts.outlook.members[0].clone(); 250];
    assert_eq!(facts.concerns(), []);
}

#[test]
fn a_lone_node_is_not_told_that_it_could_be_lost() {
    let mut facts = calm();
    facts.outlook.coverage = Coverage { at_risk: 1.0, under_replicated: 1.0, unavailable: 0.0 };
    facts.outlook.is_lone = true;
    assert_eq!(facts.concerns(), []);
}

#[tokio::test(start_paused = true)]
async fn a_loss_is_reported_for_an_hour_and_a_count_that_falls_is_none() {
    let losses = Losses::default();
    for count in [Some(5), None, Some(3), Some(0)] {
        assert!(!losses.has_lately_risen(count));
    }
    assert!(losses.has_lately_risen(Some(1)));
    tokio::time::advance(LOSS_REMEMBERED).await;
    assert!(!losses.has_lately_risen(Some(1)));
}

#[test]
fn each_rule_has_an_alert_of_its_severity_and_a_line_in_the_manual() {
    let read = |path| fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR")));
    let alerts = read("deploy/prometheus/keyquay-alerts.yml").unwrap();
    let manual = read("docs/alerts.md").unwrap();
    assert_eq!(alerts.matches("keyquay_concern{").count(), RULES.len());
    for rule in RULES {
        let series = format!("keyquay_concern{{rule=\"{}\"}}", rule.name);
        let alert = alerts.split("- alert: ").find(|it| it.contains(&series)).expect(rule.name);
        assert_eq!(alert.contains("severity: critical"), rule.is_critical, "{alert}");
        let row = format!("| `{}` | `{}` |", rule.name, alert.lines().next().unwrap());
        assert!(manual.contains(&row), "{row}");
    }
}
