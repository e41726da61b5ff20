//! `claim` and `holder`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Context as _;
use keyquay_client::{Claim, Client, Error, ErrorCode, Key, Value};
use keyquay_protocol::json::{self, ClaimReply};
use keyquay_protocol::{Ttl, parse_duration};
use tokio::time::{Instant, sleep};

use super::child::{Child, Exit};
use super::problem::not_found;
use super::write::{read_value, seconds};
use super::{Action, Output, output, parse_key};
use crate::cli::signals::Signals;

/// Where a command finds its fence.
const FENCE_VARIABLE: &str = "KEYQUAY_FENCE";

/// `EX_TEMPFAIL`, which tells a script that another machine has the job.
const HELD_BY_ANOTHER: Exit = Exit(75);

const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::cli) struct TakeClaim {
    /// Any text, or its SHA-1 as 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// What `holder` shows to others, such as your address, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// How long the key stays yours if this command is killed or cut off
    #[arg(long, value_name = "TIME", default_value = "60s")]
    ttl: Ttl,
    /// If someone else has it, wait for it, for ever or for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Option<Duration>>,
    /// If the command succeeds, leave the claim to run out, so that nobody does the job again.
    /// Say nothing if someone else has it
    #[arg(long, requires = "command")]
    once: bool,
    /// Run this command only while the claim is held, and exit with its status. It finds in
    /// $KEYQUAY_FENCE a number that is higher for each new holder
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Action for TakeClaim {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let value = self.value.as_deref().map(read_value).transpose()?.unwrap_or_default();
        let claim = match self.take(client, &value).await {
            Err(Error::Refused { problem, .. }) if problem.code == ErrorCode::Claimed => {
                // That is what most runs of such a job come to, and cron would mail it.
                if !self.once {
                    output::note(format_args!("error: {}", output::describe(problem.clone())));
                }
                output.is_json.then(|| output::json(&problem)).transpose()?;
                return HELD_BY_ANOTHER.into_result();
            }
            claim => claim?,
        };
        let mut signals = Signals::catch()?;
        let outcome = match self.command[..] {
            [] => self.hold(&claim, &mut signals, output).await,
            _ => self.run_command(&claim).await,
        };
        // If it was lost, the gateways are likely out of reach, and it is about to run out anyway.
        if claim.is_held() && !(self.once && outcome.is_ok()) {
            // Those that were passed on to the command must not cut this short.
            signals = Signals::catch()?;
            let released = tokio::select! {
                released = claim.release() => released.map_err(output::describe),
                () = signals.next() => Err("stopped".to_owned()),
            };
            if let Err(cause) = released {
                output::warn(format_args!(
                    "cannot release: {cause}; the claim runs out in {}",
                    self.ttl
                ));
            }
        }
        outcome
    }
}

impl TakeClaim {
    /// One who waits also waits out trouble with the gateways.
    async fn take(&self, client: &Client, value: &Value) -> Result<Claim, Error> {
        let patience = self.wait.map_or(Duration::ZERO, |time| time.unwrap_or(Duration::MAX));
        let (began, ttl) = (Instant::now(), self.ttl.as_duration());
        loop {
            let left = || patience.saturating_sub(began.elapsed());
            match client.wait_to_claim(self.key, value, ttl, left()).await {
                Err(error) if error.is_transient() && !left().is_zero() => {
                    let pause = error.retry_after().unwrap_or(PAUSE_BETWEEN_TRIES);
                    output::warn_still_trying(error);
                    sleep(pause.min(left())).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn hold(
        &self,
        claim: &Claim,
        signals: &mut Signals,
        output: Output,
    ) -> anyhow::Result<()> {
        let (fence, ttl) = (claim.fence(), seconds(claim.time_left()));
        output.show(
            format!("claimed with fence {fence}"),
            &ClaimReply { key: self.key, fence, ttl },
        )?;
        tokio::select! {
            () = signals.next() => Ok(()),
            error = claim.lost() => Err(error.into()),
        }
    }

    async fn run_command(&self, claim: &Claim) -> anyhow::Result<()> {
        if !claim.is_held() {
            return Err(claim.lost().await.into());
        }
        let mut child =
            Child::spawn(&self.command, &[(FENCE_VARIABLE, claim.fence().to_string())])?;
        let error = tokio::select! {
            biased;
            exit = child.wait() => return exit?.into_result(),
            error = claim.lost() => error,
        };
        child.stop(claim.time_left()).await?;
        Err(error).context("the command was stopped")
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Holder {
    /// Any text, or its SHA-1 as 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// Wait until someone has it, for ever or for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Option<Duration>>,
}

impl Action for Holder {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let holder = match self.wait {
            Some(time) => {
                client.wait_for_holder(self.key, None, time.unwrap_or(Duration::MAX)).await?
            }
            None => client.holder(self.key).await?,
        };
        let holder = holder.ok_or_else(|| not_found("nobody holds this key"))?;
        let (fence, ttl) = (holder.fence, seconds(holder.ttl));
        let value_base64 =
            holder.value.context("the holder does not have your encryption secret")?;
        let value = value_base64.as_text().map(str::to_owned);
        Ok(output.show(value_base64.clone(), &json::Holder { value, value_base64, fence, ttl })?)
    }
}
