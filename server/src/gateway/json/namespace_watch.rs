//! Following a namespace: its joins and leaves as events, and its addresses as they change.

use std::time::Duration;

use keyquay_protocol::json::{AddressesReply, MemberEvent, Ready, TargetGroup};
use keyquay_protocol::{Digest, ErrorCode};
use keyquay_redir::Registration;
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::events::{Events, Named, Source};
use super::namespaces::namespace;
use super::openapi::Shape;
use super::query::{Form, Parameter, WAIT};
use super::watch::LARGEST_WATCH;
use super::{Call, Json, Route};
use crate::gateway::failure::Failure;
use crate::gateway::namespaces::{Addresses, Event, Watch};
use crate::gateway::session::{Cost, PAGE_BYTES, SMALL_BYTES, Session};

const AFTER: Parameter = Parameter {
    name: "after",
    meaning: "With `wait`: wait until `version` is not this one. If absent, wait for a member.",
    form: Form::Hex { bytes: 20 },
};

const FORMAT: Parameter = Parameter {
    name: "format",
    meaning: "`prometheus` gives the list of target groups that `http_sd_configs` reads.",
    form: Form::Word(&["json", "prometheus"]),
};

pub(super) fn routes() -> Vec<Route> {
    let summary = "Streams a namespace's members as `join` events, then `ready`, then each `join` \
                   and `leave` as it happens";
    let watch = Route::get("/v1/namespaces/{ns}/watch", watch).named("watch_members", summary);
    let addresses = Route::get("/v1/namespaces/{ns}/addresses", addresses)
        .named("addresses", "Reads the addresses of a namespace's members, now or once they change")
        .taking(&[&WAIT, &AFTER, &FORMAT]);
    let following =
        |route: Route| route.costing(LARGEST_WATCH).reading().failing(&[ErrorCode::TooLarge]);
    vec![following(watch), following(addresses)]
}

async fn watch(call: Call) -> Result<Events<Watch>, Failure> {
    let watch = Watch::start(&call.session, &call.caller, namespace(&call)?).await?;
    Ok(Events::new(watch, call.session))
}

impl Source for Watch {
    fn kinds() -> Vec<(&'static str, Shape)> {
        let member = |name| (name, Shape::of::<MemberEvent>());
        vec![member("join"), ("ready", Shape::of::<Ready>()), member("leave")]
    }

    async fn next(&mut self, _: &Session) -> Result<Option<Named>, Failure> {
        let named = |name, member: Registration| {
            Named::new(name, MemberEvent { id: member.id(), address: member.address().clone() })
        };
        Ok(Self::next(self).await?.map(|event| match event {
            Event::Join(member) => named("join", member),
            Event::Ready => Named::new("ready", Ready {}),
            Event::Leave(member) => named("leave", member),
        }))
    }
}

/// The addresses, in the format that was asked for.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum AddressList {
    Json(AddressesReply),
    Prometheus(Vec<TargetGroup>),
}

async fn addresses(call: Call) -> Result<Json<AddressList>, Failure> {
    let (namespace, after) = (namespace(&call)?, call.query.hex(&AFTER).map(Digest::from_bytes));
    let mut watch = Watch::start(&call.session, &call.caller, namespace.clone()).await?;
    let awaited = |now: &Addresses| after.map_or(!now.list.is_empty(), |old| old != now.version);
    let wait = call.query.time(&WAIT).unwrap_or(Duration::ZERO);
    timeout(wait, watch.wait_for(awaited)).await.unwrap_or(Ok(()))?;

    let bytes: usize = watch.addresses()?.0.list.iter().map(|it| it.as_str().len() + 32).sum();
    if bytes > SMALL_BYTES {
        call.session.take_turn(Cost::Pages(bytes.div_ceil(PAGE_BYTES))).await?;
    }
    let (current, degraded) = watch.addresses()?;
    let (addresses, version) = (current.list.clone(), current.version);
    Ok(Json(match call.query.word(&FORMAT) {
        Some("prometheus") => {
            let labels = [("__meta_keyquay_namespace".to_owned(), namespace.to_string())].into();
            AddressList::Prometheus(vec![TargetGroup { targets: addresses, labels }])
        }
        _ => AddressList::Json(AddressesReply { addresses, version, degraded }),
    }))
}
