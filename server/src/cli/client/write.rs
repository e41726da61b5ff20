//! `put`, `put-immutable` and `remove`.

use std::ffi::OsString;
use std::io::{self, Read as _};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, ensure};
use humantime::format_duration;
use keyquay_client::{Client, Key, Removed, Secret, Stored, Value};
use keyquay_protocol::Ttl;
use keyquay_protocol::json::{PutImmutableReply, PutReply, PutSignedReply, RemoveReply};

use super::{Action, Output, key_file, output, parse_key};

#[derive(clap::Args)]
pub(in crate::cli) struct Put {
    /// Any text, or 40 hex digits for the key's own bits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// The value, or - to read it from standard input, byte for byte
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// How long it should live, such as 90, 10m or 7d
    #[arg(long, value_name = "TIME", default_value = "1h")]
    ttl: Ttl,
    /// Let whoever knows this secret remove or replace it; `openssl rand -hex 16` makes one
    #[arg(long, allow_hyphen_values = true)]
    secret: Option<OsString>,
    /// Then remove the key's other values that have this secret
    #[arg(long, requires = "secret")]
    replace: bool,
    /// Store it as your signed record under the key, in place of the last
    #[arg(long, value_name = "KEYFILE", conflicts_with_all = ["secret", "replace"])]
    sign: Option<PathBuf>,
}

impl Action for Put {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (key, value, ttl) = (self.key, read_value(self.value)?, self.ttl.as_duration());
        if let Some(path) = self.sign {
            let signed = client.put_signed(&key_file::load(&path)?, key, value, ttl).await?;
            let now_secs = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
            let ttl = Duration::from_secs(signed.expires_at.saturating_sub(now_secs));
            let (seq, degraded) = (signed.seq, signed.degraded);
            output::warn_if_degraded(degraded);
            let text = format!("stored for {} with seq {seq}", format_duration(ttl));
            return Ok(output.show(text, &PutSignedReply { seq, ttl: seconds(ttl), degraded })?);
        }

        let Stored { ttl, replicas, replaced, degraded, .. } = match read_secret(self.secret)? {
            Some(secret) if self.replace => client.replace(key, &value, ttl, &secret).await?,
            Some(secret) => client.put_removable(key, &value, ttl, &secret).await?,
            None => client.put(key, &value, ttl).await?,
        };
        output::warn_if_degraded(degraded);
        let replaced = self.replace.then_some(replaced);
        let others = replaced.map(|count| format!(", in place of {count}")).unwrap_or_default();
        let text = format!("stored for {}{others}", format_duration(ttl));
        let (value_hash, ttl) = (value.digest(), seconds(ttl));
        Ok(output.show(text, &PutReply { key, value_hash, ttl, replicas, replaced, degraded })?)
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct PutImmutable {
    /// The value, or - to read it from standard input, byte for byte
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// How long it should live, such as 90, 10m or 7d
    #[arg(long, value_name = "TIME", default_value = "1h")]
    ttl: Ttl,
}

impl Action for PutImmutable {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let stored = client.put_immutable(read_value(self.value)?, self.ttl.as_duration()).await?;
        let (hash, ttl, degraded) = (stored.hash, seconds(stored.ttl), stored.degraded);
        output::warn_if_degraded(degraded);
        Ok(output.show(hash.to_string(), &PutImmutableReply { hash, ttl, degraded })?)
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Remove {
    /// Any text, or 40 hex digits for the key's own bits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// The value, or - to read it from standard input
    #[arg(allow_negative_numbers = true, required_unless_present = "sign")]
    value: Option<OsString>,
    /// The secret that it was put with
    #[arg(long, allow_hyphen_values = true, required_unless_present = "sign")]
    secret: Option<OsString>,
    /// Remove your signed record under the key instead
    #[arg(long, value_name = "KEYFILE", conflicts_with_all = ["value", "secret"])]
    sign: Option<PathBuf>,
}

impl Action for Remove {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (outcome, sought) = match (self.sign, self.value, read_secret(self.secret)?) {
            (Some(path), ..) => {
                (client.remove_signed(&key_file::load(&path)?, self.key).await, "signed record")
            }
            (None, Some(value), Some(secret)) => {
                let value = read_value(value)?;
                (client.remove(self.key, value, &secret).await, "such value with this secret")
            }
            _ => unreachable!("clap demands --sign, or a value and --secret"),
        };
        let Removed { removed, resent, degraded, .. } = outcome?;
        output::warn_if_degraded(degraded);
        if removed || output.is_json {
            output.show("removed", &RemoveReply { removed, degraded })?;
        }
        ensure!(
            removed || !resent,
            "the key has no {sought} now; a first try, whose reply was lost, may have removed it"
        );
        ensure!(removed, "nothing was removed: the key has no {sought}");
        Ok(())
    }
}

fn read_value(argument: OsString) -> anyhow::Result<Value> {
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

/// Not left to clap, which would repeat a secret that it refused.
fn read_secret(argument: Option<OsString>) -> anyhow::Result<Option<Secret>> {
    Ok(argument.map(|secret| Secret::new(secret.as_encoded_bytes())).transpose()?)
}

/// A TTL as the JSON API writes it.
pub(super) fn seconds(ttl: Duration) -> u32 {
    ttl.as_secs().try_into().unwrap_or(u32::MAX)
}
