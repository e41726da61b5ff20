//! `join`: being a member until told to stop, and only while a command runs or a check passes.

use std::ffi::OsString;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use futures_util::FutureExt as _;
use futures_util::future::{FusedFuture as _, join_all, select_all};
use keyquay_client::{Address, Client, Key, Membership, Namespace, Secret, random_secret};
use keyquay_protocol::{Ttl, Weight};
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::child::Child;
use super::health::Check;
use super::secret::SecretArgs;
use super::{Action, Output, output, parse_key};
use crate::cli::signals::Signals;

/// How long a command has to stop, once it is clear that it cannot be a member.
const GRACE: Duration = Duration::from_secs(10);

const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::cli) struct Join {
    /// The namespace's name. Anyone who knows it can join
    namespace: String,
    /// How the others can reach you, in any form that they understand
    address: String,
    /// How large a share of the keys to take, from 1 to 256. High weights also even out the shares
    #[arg(long, value_name = "N", conflicts_with = "id", allow_negative_numbers = true)]
    weight: Option<Weight>,
    /// Your id, which decides the keys that you get: any text, or 40 hex digits. Repeat it to join
    /// under several [default: SHA-1 of ADDRESS]
    #[arg(long, value_parser = parse_key)]
    id: Vec<Key>,
    /// How long you stay a member if this command is killed
    #[arg(long, value_name = "TIME", default_value = "60s")]
    ttl: Ttl,
    /// Be a member only while this URL answers with a 2xx status
    #[arg(long, value_name = "URL")]
    check: Option<String>,
    #[command(flatten)]
    secret: SecretArgs,
    /// Run this command, be a member only while it runs, and exit with its status
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Action for Join {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        Address::new(&*self.address)?;
        let secret = self.secret.read()?.unwrap_or_else(random_secret);
        ensure!(!secret.expose().is_empty(), "the secret is empty, so anyone could make you leave");
        let (namespace, check) = (client.namespace(&self.namespace)?, self.check.as_deref());
        let check = check.map(Check::new).transpose()?;
        let member = Member { join: &self, namespace, secret, output };

        let (mut signals, stop) = (Signals::catch()?, CancellationToken::new());
        let mut membership = pin!(member.stay_while_well(check.as_ref(), &stop).fuse());
        if self.command.is_empty() {
            tokio::select! {
                outcome = &mut membership => return outcome,
                () = signals.next() => stop.cancel(),
            }
            return self.finish(membership, &mut signals).await;
        }

        let mut child = Child::spawn(&self.command, &[])?;
        let exit = loop {
            tokio::select! {
                exit = child.wait() => break exit,
                // It gets no new work while it winds down.
                () = signals.next() => stop.cancel(),
                Err(error) = &mut membership => {
                    if !stop.is_cancelled() {
                        child.stop(GRACE).await?;
                        return Err(error);
                    }
                    output::warn(output::describe(error));
                }
            }
        };
        drop(child);
        stop.cancel();
        if !membership.is_terminated()
            && let Err(error) = self.finish(membership, &mut signals).await
        {
            output::warn(output::describe(error));
        }
        exit?.into_result()
    }
}

impl Join {
    /// Waits for a `leave`, unless another signal comes.
    async fn finish(
        &self,
        leave: impl Future<Output = anyhow::Result<()>>,
        signals: &mut Signals,
    ) -> anyhow::Result<()> {
        tokio::select! {
            outcome = leave => outcome,
            () = signals.next() => {
                bail!("stopped before leaving; the member expires within {}", self.ttl)
            }
        }
    }
}

struct Member<'a> {
    join: &'a Join,
    namespace: Namespace,
    secret: Secret,
    output: Output,
}

impl Member<'_> {
    /// Joins whenever `check` passes and leaves whenever it fails, until told to `stop`.
    async fn stay_while_well(
        &self,
        check: Option<&Check>,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let Some(check) = check else { return self.stay(stop).await };
        if let Some(Err(error)) = stop.run_until_cancelled(check.ask()).await {
            output::warn(format_args!(
                "waiting for the check to pass: {}",
                output::describe(error)
            ));
        }
        while stop.run_until_cancelled(check.passes()).await.is_some() {
            let ill = stop.child_token();
            let checking = async {
                let error = output::describe(check.fails().await);
                output::warn(format_args!("leaving until the check passes again: {error}"));
                ill.cancel();
                pending().await
            };
            let stayed = tokio::select! {
                stayed = self.stay(&ill) => stayed,
                never = checking => never,
            };
            match stayed {
                Err(error) if ill.is_cancelled() && !stop.is_cancelled() => {
                    output::warn(output::describe(error));
                }
                stayed => stayed?,
            }
        }
        Ok(())
    }

    /// Joins under each id, reports trouble until told to `stop`, and leaves.
    async fn stay(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let mut memberships = Vec::new();
        let stayed = async {
            let ids = self.join.id.iter().copied().map(Some);
            for id in ids.chain(self.join.id.is_empty().then_some(None)) {
                let Some(membership) = self.enter(id, stop).await? else { return Ok(()) };
                self.announce(memberships.push_mut(membership).id())?;
            }
            loop {
                let failures = memberships.iter_mut().map(|it| Box::pin(it.next_failure()));
                let Some((error, ..)) = stop.run_until_cancelled(select_all(failures)).await else {
                    return anyhow::Ok(());
                };
                let error = output::describe(error);
                output::warn(format_args!("cannot refresh: {error}; still trying"));
            }
        };
        let stayed = stayed.await;
        let left = join_all(memberships.into_iter().map(Membership::leave)).await;
        stayed?;
        left.into_iter().collect::<Result<(), _>>().context("cannot leave")
    }

    /// Tries to join for as long as that may help. Gives `None` if told to `stop` first.
    async fn enter(
        &self,
        id: Option<Key>,
        stop: &CancellationToken,
    ) -> anyhow::Result<Option<Membership>> {
        let (Join { address, ttl, weight, .. }, secret) = (self.join, &self.secret);
        let terms = keyquay_client::Join::new(address, ttl.as_duration()).secret(secret.clone());
        let terms = match id {
            Some(id) => terms.id(id),
            None => terms.weight(weight.unwrap_or(Weight::ONE).get()),
        };
        let (mut may_have_written, mut last_warning) = (false, String::new());
        // A try is never cut short, or its put could land after the remove.
        let outcome = loop {
            if stop.is_cancelled() {
                break Ok(None);
            }
            let error = match self.namespace.join_with(terms.clone()).await {
                Ok(membership) => return Ok(Some(membership)),
                Err(error) => error,
            };
            may_have_written |= error.may_have_written();
            if !error.is_transient() {
                break Err(error.into());
            }
            let pause = error.retry_after().unwrap_or_default().max(PAUSE_BETWEEN_TRIES);
            let warning = format!("cannot join: {}; still trying", output::describe(error));
            if warning != last_warning {
                output::warn(&warning);
                last_warning = warning;
            }
            stop.run_until_cancelled(sleep(pause)).await;
        };
        let left = match id {
            _ if !may_have_written => Ok(false),
            Some(id) => self.namespace.leave_as(id, address, secret).await,
            None => self.namespace.leave(address, secret).await,
        };
        outcome.and_then(|none| left.map(|_| none).context("cannot leave"))
    }

    /// Standard output is the command's, if there is one.
    fn announce(&self, id: Key) -> std::io::Result<()> {
        let Join { address, weight, command, .. } = self.join;
        let more = weight.map(|weight| weight.get() - 1).filter(|more| *more > 0);
        let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
        let text = format!("joined as {id}{more}");
        if command.is_empty() {
            return self.output.show(text, &json!({ "id": id, "address": address }));
        }
        output::note(text);
        Ok(())
    }
}
