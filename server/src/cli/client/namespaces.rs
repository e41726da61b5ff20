//! `join`, `lookup` and `members`.

use anyhow::{Context as _, bail};
use futures_util::future::{join_all, select_all};
use keyquay_client::{Client, Key, Membership};
use keyquay_protocol::Ttl;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Action, Output, output, parse_key};
use crate::cli::signals::Signals;
use crate::gateway::namespaces::{MAX_SUCCESSORS, lookup_reply, member_reply};

#[derive(clap::Args)]
pub(in crate::cli) struct Join {
    /// The namespace's name. Anyone who knows it can join
    namespace: String,
    /// How the others can reach you, in any form that they understand
    address: String,
    /// Your id, written as a key is; repeat it to join under several [default: SHA-1 of ADDRESS]
    #[arg(long, value_parser = parse_key)]
    id: Vec<Key>,
    /// How long you are still found if this command is killed
    #[arg(long, value_name = "TIME", default_value = "60s")]
    ttl: Ttl,
}

impl Action for Join {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let mut signals = Signals::catch()?;
        let stop = CancellationToken::new();
        let signalled_twice = async {
            signals.next().await;
            stop.cancel();
            signals.next().await;
        };
        let membership = async {
            let mut memberships = Vec::new();
            let stayed = self.stay(client, output, &mut memberships, &stop).await;
            let left = join_all(memberships.into_iter().map(Membership::leave)).await;
            stayed?;
            left.into_iter().collect::<Result<(), _>>().context("cannot leave")
        };
        tokio::select! {
            outcome = membership => outcome,
            () = signalled_twice => {
                bail!("stopped before leaving; the member expires within {}", self.ttl)
            }
        }
    }
}

impl Join {
    /// Joins under each id, adding to `memberships`, and then reports trouble until told to `stop`.
    async fn stay(
        &self,
        client: &Client,
        output: Output,
        memberships: &mut Vec<Membership>,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let namespace = client.namespace(&self.namespace)?;
        let default_id = self.id.is_empty().then(|| Key::hash(&self.address));
        for id in self.id.iter().copied().chain(default_id) {
            memberships.push(namespace.join_as(id, &self.address, self.ttl.as_duration()).await?);
            output
                .show(format!("joined as {id}"), &json!({ "id": id, "address": self.address }))?;
        }
        loop {
            let failures = memberships.iter_mut().map(|member| Box::pin(member.next_failure()));
            let Some((error, ..)) = stop.run_until_cancelled(select_all(failures)).await else {
                return Ok(());
            };
            output::warn(format_args!("cannot refresh: {}; still trying", output::describe(error)));
        }
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Lookup {
    /// The namespace's name
    namespace: String,
    /// Any text, or 40 hex digits for the key's own bits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// Also print this many of the members after it, to fall back on
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=i64::from(MAX_SUCCESSORS)))]
    successors: u8,
}

impl Action for Lookup {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let namespace = client.namespace(&self.namespace)?;
        let found = namespace.lookup(self.key, self.successors.into()).await?;
        let found = found.context("the namespace is empty")?;
        output::warn_if_degraded(found.degraded);
        if output.is_json {
            return Ok(output::json(&lookup_reply(found))?);
        }
        Ok(found.in_order().try_for_each(|member| output::line(member.address.as_str()))?)
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Members {
    /// The namespace's name
    namespace: String,
}

impl Action for Members {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (namespace, mut cursor, mut degraded) =
            (client.namespace(&self.namespace)?, None, false);
        loop {
            let page = namespace.members_page(cursor.as_ref()).await?;
            for member in page.members {
                output.show(format!("{} {}", member.id, member.address), &member_reply(member))?;
            }
            (cursor, degraded) = (page.cursor, degraded || page.degraded);
            if cursor.is_none() {
                output::warn_if_degraded(degraded);
                return Ok(());
            }
        }
    }
}
