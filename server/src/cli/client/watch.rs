//! `watch`, of a key's values or of one signed record.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keyquay_client::{Client, Error, Event, Feed, Key, PublicKey, Signed};
use serde::Serialize;
use tokio::time::sleep;

use super::read::{entry_json, signed_json};
use super::{Action, Output, output, parse_key};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::cli) struct Watch {
    /// Any text, or its SHA-1 as 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// Follow the record that the owner of this public key signs, checking each
    #[arg(long, value_name = "PUBLIC_KEY")]
    from: Option<PublicKey>,
}

impl Action for Watch {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        if let Some(public_key) = self.from {
            return self.signed(client, output, public_key).await;
        }
        print_each(client.watch(self.key), |event| {
            let (name, entry) = match event {
                Event::Put(entry) => ("put", entry),
                Event::Ready => return print_ready(output),
                Event::Remove(entry) => ("remove", entry),
                Event::Expire(entry) => ("expire", entry),
                _ => return Ok(()),
            };
            print_event(output, name, &entry.value, entry_json(&entry))
        })
        .await
    }
}

impl Watch {
    async fn signed(&self, client: &Client, output: Output, from: PublicKey) -> anyhow::Result<()> {
        let print = |name, record: &Signed| {
            print_event(output, name, &record.value, signed_json(record.clone()))
        };
        let mut known = client.get_signed(from, self.key).await?;
        known.iter().try_for_each(|record| print("put", record))?;
        print_ready(output)?;
        loop {
            let after = known.as_ref().map(|record| record.seq);
            let current = match client.wait_for_signed(from, self.key, after, Duration::MAX).await {
                Ok(current) => current,
                Err(error) => {
                    let pause = error.retry_after().unwrap_or(PAUSE_AFTER_FAILURE);
                    warn_if_transient(error)?;
                    sleep(pause).await;
                    continue;
                }
            };
            match (&known, &current) {
                (Some(old), Some(renewed)) if old.value == renewed.value => {}
                (_, Some(new)) => print("put", new)?,
                (Some(old), None) => {
                    let now_secs = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
                    print(if old.expires_at <= now_secs { "expire" } else { "remove" }, old)?;
                }
                (None, None) => {}
            }
            known = current;
        }
    }
}

/// Prints a watch's events until it ends, and warns while it has no gateway.
pub(super) async fn print_each<T>(
    mut events: Feed<T>,
    print: impl Fn(T) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    let mut has_started = false;
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => print(event)?,
            // A gateway that has never answered is more likely mistyped than restarting.
            Err(error) if !has_started => return Err(error.into()),
            Err(error) => warn_if_transient(error)?,
        }
        has_started = true;
    }
    Ok(())
}

fn warn_if_transient(error: Error) -> Result<(), Error> {
    if !error.is_transient() {
        return Err(error);
    }
    output::warn_still_trying(error);
    Ok(())
}

pub(super) fn print_event(
    output: Output,
    event: &str,
    text: &[u8],
    data: impl Serialize,
) -> std::io::Result<()> {
    #[derive(Serialize)]
    struct EventJson<'a, T> {
        event: &'a str,
        #[serde(flatten)]
        data: T,
    }
    output.show([event.as_bytes(), b" ", text].concat(), &EventJson { event, data })
}

pub(super) fn print_ready(output: Output) -> std::io::Result<()> {
    output.show("ready", &serde_json::json!({ "event": "ready" }))
}
