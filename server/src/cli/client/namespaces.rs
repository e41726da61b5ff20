//! `leave`, `lookup` and `members`.

use std::time::Duration;

use anyhow::ensure;
use keyquay_client::{Client, ErrorCode, Key, MemberEvent, Problem};
use keyquay_protocol::{MAX_SUCCESSORS, json, parse_duration};

use super::problem::Unmet;
use super::secret::SecretArgs;
use super::watch::{print_each, print_event, print_ready};
use super::{Action, Output, output, parse_key};

#[derive(clap::Args)]
pub(in crate::cli) struct Leave {
    /// The namespace's name
    namespace: String,
    /// The address that the member joined with
    address: String,
    /// The id that it chose, if it did; can be repeated
    #[arg(long, value_parser = parse_key)]
    id: Vec<Key>,
    #[command(flatten)]
    secret: SecretArgs,
}

impl Action for Leave {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (namespace, secret) = (client.namespace(&self.namespace)?, self.secret.require()?);
        let mut removed = self.id.is_empty() && namespace.leave(&self.address, &secret).await?;
        for id in self.id {
            removed |= namespace.leave_as(id, &self.address, &secret).await?;
        }
        if removed || output.is_json {
            output.show("left", &serde_json::json!({ "removed": removed }))?;
        }
        ensure!(removed, Unmet("nobody left: there is no such member with this secret".into()));
        Ok(())
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Lookup {
    /// The namespace's name
    namespace: String,
    /// Any text, or its SHA-1 as 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// Also print this many of the members after it, to fall back on
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=i64::from(MAX_SUCCESSORS)))]
    successors: u8,
    /// If the namespace is empty, wait for a member, for ever or for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Option<Duration>>,
}

impl Action for Lookup {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let namespace = client.namespace(&self.namespace)?;
        let (key, successors) = (self.key, self.successors.into());
        let found = match self.wait.map(|time| time.unwrap_or(Duration::MAX)) {
            Some(patience) => namespace.wait_for_member(key, successors, patience).await?,
            None => namespace.lookup(key, successors).await?,
        };
        let found = found
            .ok_or_else(|| Problem::new(ErrorCode::EmptyNamespace, "the namespace is empty"))?;
        output::warn_if_degraded(found.degraded);
        if output.is_json {
            return Ok(output::json(&json::LookupReply::from(found))?);
        }
        Ok(found.in_order().try_for_each(|member| output::line(member.address.as_str()))?)
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Members {
    /// The namespace's name
    namespace: String,
    /// Print `join` before each, then `ready`, and then each `join` and `leave` as it happens
    #[arg(long)]
    watch: bool,
}

impl Action for Members {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        if self.watch {
            let events = client.namespace(&self.namespace)?.watch();
            return print_each(events, |event| print_change(output, event)).await;
        }
        let (namespace, mut cursor, mut degraded) =
            (client.namespace(&self.namespace)?, None, false);
        loop {
            let page = namespace.members_page(cursor.as_ref()).await?;
            for member in page.members.into_iter().map(json::Member::from) {
                output.show(format!("{} {}", member.id, member.address), &member)?;
            }
            (cursor, degraded) = (page.cursor, degraded || page.degraded);
            if cursor.is_none() {
                output::warn_if_degraded(degraded);
                return Ok(());
            }
        }
    }
}

fn print_change(output: Output, event: MemberEvent) -> std::io::Result<()> {
    let (name, member) = match event {
        MemberEvent::Join(member) => ("join", member),
        MemberEvent::Ready => return print_ready(output),
        MemberEvent::Leave(member) => ("leave", member),
        _ => return Ok(()),
    };
    let (id, address) = (member.id(), member.address().clone());
    print_event(
        output,
        name,
        format!("{id} {address}").as_bytes(),
        json::MemberEvent { id, address },
    )
}
