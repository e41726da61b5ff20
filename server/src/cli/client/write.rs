//! `put`, `put-immutable` and `remove`.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, bail, ensure};
use humantime::format_duration;
use keyquay_client::{
    Client, Error, Key, Lease, Removed, Signed, SigningKey, Stored, Value, random_secret,
};
use keyquay_protocol::Ttl;
use keyquay_protocol::json::{PutImmutableReply, PutReply, PutSignedReply, RemoveReply};

use super::problem::Unmet;
use super::secret::SecretArgs;
use super::{Action, Output, key_file, output, parse_key};
use crate::cli::signals::Signals;

#[derive(clap::Args)]
pub(in crate::cli) struct Put {
    /// Any text, or its SHA-1 as 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// The value, or - to read it from standard input, byte for byte
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// How long to keep it, such as 90, 10m or 7d
    #[arg(long, value_name = "TIME", default_value = "1h")]
    ttl: Ttl,
    #[command(flatten)]
    secret: SecretArgs,
    /// Then remove the key's other values that have this secret
    #[arg(long)]
    replace: bool,
    /// Sign it with this private key, and store it in place of your last signed record
    #[arg(long, value_name = "KEYFILE", conflicts_with = "replace")]
    sign: Option<PathBuf>,
    /// Go on renewing it, and remove it on Ctrl-C
    #[arg(long)]
    keep: bool,
}

impl Action for Put {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (key, value, ttl) = (self.key, read_value(&self.value)?, self.ttl.as_duration());
        let signals = self.keep.then(Signals::catch).transpose()?;
        if let Some(path) = &self.sign {
            let signing_key = signing_key(path, &self.secret)?;
            let Signed { seq, expires_at, degraded, .. } =
                client.put_signed(&signing_key, key, &value, ttl).await?;
            show_signed(output, seq, expires_at, degraded)?;
            let Some(signals) = signals else { return Ok(()) };
            let lease = client.keep_signed(signing_key, key, value, ttl).await?;
            return keep(lease, signals, Into::into).await;
        }

        let secret =
            if self.replace { Some(self.secret.require()?) } else { self.secret.read()? };
        let secret = secret.or_else(|| self.keep.then(random_secret));
        let Stored { ttl: life, replicas, replaced, degraded, .. } = match &secret {
            Some(secret) if self.replace => client.replace(key, &value, ttl, secret).await?,
            Some(secret) => client.put_removable(key, &value, ttl, secret).await?,
            None => client.put(key, &value, ttl).await?,
        };
        output::warn_if_degraded(degraded);
        let replaced = self.replace.then_some(replaced);
        let others = replaced.map(|count| format!(", in place of {count}")).unwrap_or_default();
        let text = format!("stored for {}{others}", format_duration(life));
        let (value_hash, life) = (value.digest(), seconds(life));
        output
            .show(text, &PutReply { key, value_hash, ttl: life, replicas, replaced, degraded })?;
        let Some((signals, secret)) = signals.zip(secret) else { return Ok(()) };
        keep(client.keep_removable(key, value, ttl, secret).await?, signals, Into::into).await
    }
}

pub(super) fn show_signed(
    output: Output,
    seq: u64,
    expires_at: u64,
    degraded: bool,
) -> anyhow::Result<()> {
    let now_secs = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let ttl = Duration::from_secs(expires_at.saturating_sub(now_secs));
    output::warn_if_degraded(degraded);
    let text = format!("stored for {} with seq {seq}", format_duration(ttl));
    Ok(output.show(text, &PutSignedReply { seq, ttl: seconds(ttl), degraded })?)
}

/// Reports trouble until a signal comes, and then releases the lease, unless another does.
pub(super) async fn keep(
    mut lease: Lease,
    mut signals: Signals,
    explain: fn(Error) -> anyhow::Error,
) -> anyhow::Result<()> {
    loop {
        tokio::select! {
            error = lease.next_failure() => {
                output::warn_still_trying(explain(error).context("cannot renew"));
            }
            () = signals.next() => break,
        }
    }
    tokio::select! {
        released = lease.release() => released.map_err(explain).context("cannot remove the value"),
        () = signals.next() => bail!("stopped before removing the value, which will expire"),
    }
}

fn signing_key(path: &Path, secret: &SecretArgs) -> anyhow::Result<SigningKey> {
    ensure!(!secret.is_explicit(), "give --sign or a secret, not both");
    key_file::load(path)
}

#[derive(clap::Args)]
pub(in crate::cli) struct PutImmutable {
    /// The value, or - to read it from standard input, byte for byte
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// How long to keep it, such as 90, 10m or 7d
    #[arg(long, value_name = "TIME", default_value = "1h")]
    ttl: Ttl,
}

impl Action for PutImmutable {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let stored = client.put_immutable(read_value(&self.value)?, self.ttl.as_duration()).await?;
        let (hash, ttl, degraded) = (stored.hash, seconds(stored.ttl), stored.degraded);
        output::warn_if_degraded(degraded);
        Ok(output.show(hash.to_string(), &PutImmutableReply { hash, ttl, degraded })?)
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Remove {
    /// Any text, or its SHA-1 as 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// The value, or - to read it from standard input
    #[arg(allow_negative_numbers = true, required_unless_present = "sign")]
    value: Option<OsString>,
    #[command(flatten)]
    secret: SecretArgs,
    /// Remove your signed record under the key instead
    #[arg(long, value_name = "KEYFILE", conflicts_with = "value")]
    sign: Option<PathBuf>,
}

impl Action for Remove {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (outcome, sought) = match (self.sign, self.value) {
            (Some(path), _) => {
                let signing_key = signing_key(&path, &self.secret)?;
                (client.remove_signed(&signing_key, self.key).await, "signed record")
            }
            (None, Some(value)) => {
                let (secret, value) = (self.secret.require()?, read_value(&value)?);
                (client.remove(self.key, value, &secret).await, "such value with this secret")
            }
            (None, None) => unreachable!("clap demands --sign or a value"),
        };
        let Removed { removed, resent, degraded, .. } = outcome?;
        output::warn_if_degraded(degraded);
        if removed || output.is_json {
            output.show("removed", &RemoveReply { removed, degraded })?;
        }
        ensure!(
            removed || !resent,
            Unmet(format!(
                "the key has no {sought} now; a first try, whose reply was lost, may have removed it"
            ))
        );
        ensure!(removed, Unmet(format!("nothing was removed: the key has no {sought}")));
        Ok(())
    }
}

pub(super) fn read_value(argument: &OsStr) -> anyhow::Result<Value> {
    if argument != "-" {
        return Ok(Value::new(argument.as_encoded_bytes())?);
    }
    let (mut bytes, limit) = (Vec::new(), Value::MAX_BYTES);
    let mut input = io::stdin().take(limit as u64 + 1);
    input.read_to_end(&mut bytes).context("cannot read standard input")?;
    ensure!(
        bytes.len() <= limit,
        "standard input is too long for a value; the limit is {limit} bytes"
    );
    Ok(Value::new(bytes)?)
}

/// A TTL as the JSON API writes it.
pub(super) fn seconds(ttl: Duration) -> u32 {
    ttl.as_secs().try_into().unwrap_or(u32::MAX)
}
