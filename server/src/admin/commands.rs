//! The commands that take little code: all but bans, export and import.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse as _, Response};
use futures_util::{Stream, StreamExt as _, stream};
use keyquay_node::{Consistency, Error, OperatorError};
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Admin;
use super::wire::{Block, Done, Forget, Inspect, Leaving, Listed, Top, write_line};
use crate::consistency::Level;
use crate::gateway::{Failure, json_response};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// As many digits of an id as the dashboard shows.
const SHORT_ID_DIGITS: usize = 8;

/// The consistency that a command's query names.
pub(super) struct Asked(pub(super) Consistency);

impl<S: Sync> FromRequestParts<S> for Asked {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Failure> {
        let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let named = query.find(|(name, _)| name == "consistency");
        match named.map(|(_, level)| clap::ValueEnum::from_str(&level, true)) {
            None | Some(Ok(Level::Quorum)) => Ok(Self(Consistency::Quorum)),
            Some(Ok(Level::Available)) => Ok(Self(Consistency::Available)),
            Some(Ok(Level::One)) => Ok(Self(Consistency::One)),
            Some(Err(_)) => Err(Failure::invalid("consistency must be quorum, available or one")),
        }
    }
}

pub(super) async fn block(
    State(admin): State<Arc<Admin>>,
    Asked(consistency): Asked,
    body: Bytes,
) -> Result<Response, Failure> {
    let Block { key, blocked } = parse(&body)?;
    let degraded = admin.node.set_blocked(key, blocked, consistency).await?.degraded;
    tracing::info!(%key, degraded, "the operator {} a key", if blocked { "blocked" } else { "unblocked" });
    Ok(json_response(&Done { degraded }))
}

pub(super) async fn blocks(
    State(admin): State<Arc<Admin>>,
    Asked(consistency): Asked,
) -> Result<Response, Failure> {
    let (items, is_whole) = admin.node.blocks().await;
    if !is_whole && consistency == Consistency::Quorum {
        return Err(Error::Unavailable.into());
    }
    Ok(json_response(&Listed { items, degraded: !is_whole }))
}

pub(super) async fn inspect(
    State(admin): State<Arc<Admin>>,
    body: Bytes,
) -> Result<Response, Failure> {
    let Inspect { key } = parse(&body)?;
    Ok(json_response(&admin.node.inspect(key).await))
}

pub(super) async fn top(State(admin): State<Arc<Admin>>) -> Response {
    let (usage, silent_members) = admin.heaviest.of(&admin.node).await;
    json_response(&Top { usage, silent_members })
}

pub(super) async fn reload(State(admin): State<Arc<Admin>>) -> Result<Response, Failure> {
    let reloaded = spawn_blocking(move || admin.gateway.access.reload_tokens()).await;
    let tokens =
        reloaded.unwrap_or_else(|error| Err(error.to_string())).map_err(Failure::invalid)?;
    Ok(json_response(&tokens))
}

pub(super) async fn forget(
    State(admin): State<Arc<Admin>>,
    body: Bytes,
) -> Result<Response, Failure> {
    let Forget { id, accept_loss } = parse(&body)?;
    let id = match admin.node.members_named(id.trim())[..] {
        _ if id.trim().len() < SHORT_ID_DIGITS => {
            return Err(Failure::invalid("give at least the first 8 digits of the member's id"));
        }
        [] => return Err(OperatorError::UnknownMember.into()),
        [id] => id,
        _ => {
            return Err(Failure::invalid(
                "several members' ids begin like this; give all 40 digits",
            ));
        }
    };
    admin.node.forget(id, accept_loss).await?;
    tracing::info!(member = %id, accept_loss, "the operator retired a member");
    Ok(json_response(&id))
}

/// Reports until the node has left, or is stopped first. Leaving goes on if the caller hangs up.
pub(super) async fn leave(State(admin): State<Arc<Admin>>) -> Result<Response, Failure> {
    admin.node.leave()?;
    tracing::info!("the operator asked this node to leave");
    let reports = stream::unfold(Some(admin), async |admin| {
        let admin = admin?;
        let stored_bytes = admin.node.status().stored_bytes;
        let (report, next) = tokio::select! {
            biased;
            () = admin.left.cancelled() => (Leaving::Left, None),
            () = admin.closing.cancelled() => return None,
            () = sleep(PROGRESS_INTERVAL) => {
                (Leaving::HandingOver { stored_bytes }, Some(Arc::clone(&admin)))
            }
        };
        let mut line = Vec::new();
        write_line(&mut line, &report);
        Some((line, next))
    });
    Ok(json_lines(reports))
}

/// A reply that is made only as fast as it is read.
pub(super) fn json_lines(lines: impl Stream<Item = Vec<u8>> + Send + 'static) -> Response {
    let body = Body::from_stream(lines.map(Ok::<_, Infallible>));
    ([(header::CONTENT_TYPE, "application/jsonl")], body).into_response()
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|error| Failure::invalid(error.to_string()))
}

impl From<OperatorError> for Failure {
    fn from(error: OperatorError) -> Self {
        Self::invalid(error.to_string())
    }
}
