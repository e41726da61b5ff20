//! The commands for signed groups: those of the owner, of a writer, and of a reader.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context as _, ensure};
use humantime::format_rfc3339_seconds;
use keyquay_client::{
    Client, Error, Event, Group, GroupEntry, Key, PublicKey, SignedRecord, SigningKey,
};
use keyquay_protocol::json::{self, RemoveReply};
use keyquay_protocol::{Grant, MAX_PAGE_ENTRIES, Ttl, parse_duration};
use serde_json::json;

use super::problem::Unmet;
use super::watch::{print_each, print_event, print_ready};
use super::write::{keep, read_value, show_signed};
use super::{Action, Output, key_file, output, parse_key};
use crate::cli::signals::Signals;

// A group and one of its writers, as its owner names them. (clap would show a doc comment.)
#[derive(clap::Args)]
struct AsOwner {
    /// The group's name: any text, or 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// The writer's public key, as keygen printed it
    writer: PublicKey,
    /// The private key of the group's owner
    #[arg(long, value_name = "KEYFILE")]
    sign: PathBuf,
}

impl AsOwner {
    fn open(&self, client: &Client) -> anyhow::Result<(Group, SigningKey)> {
        let owner = key_file::load(&self.sign)?;
        Ok((client.group(owner.public_key(), self.key), owner))
    }
}

#[derive(clap::Args)]
struct AsWriter {
    /// The group's name: any text, or 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// The writer's private key
    #[arg(long, value_name = "KEYFILE")]
    sign: PathBuf,
    /// A file with what `keyquay grant` printed for this writer
    #[arg(long, value_name = "FILE")]
    grant: PathBuf,
}

impl AsWriter {
    fn open(&self, client: &Client) -> anyhow::Result<(Group, SigningKey, Grant)> {
        let grant = load_grant(&self.grant)?;
        Ok((client.group(grant.owner, self.key), key_file::load(&self.sign)?, grant))
    }
}

#[derive(clap::Args)]
struct AsReader {
    /// The group's name: any text, or 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// The public key of the group's owner. Every entry is checked against it
    #[arg(long, value_name = "PUBLIC_KEY")]
    from: PublicKey,
}

#[derive(clap::Args)]
pub(in crate::cli) struct MakeGrant {
    #[command(flatten)]
    of: AsOwner,
    /// How long the grant lasts. Keep it short: once it is given, only `evict` stops the writer
    #[arg(long, value_name = "TIME", default_value = "7d")]
    ttl: Ttl,
}

impl Action for MakeGrant {
    async fn run(self, client: &Client, _: Output) -> anyhow::Result<()> {
        let (group, owner) = self.of.open(client)?;
        Ok(output::json(&group.grant(&owner, self.of.writer, self.ttl.as_duration())?)?)
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Evict {
    #[command(flatten)]
    of: AsOwner,
    /// How long to keep the writer out, if the service allows that long
    #[arg(long, value_name = "TIME", default_value = "7d")]
    ttl: Ttl,
}

impl Action for Evict {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (group, owner) = self.of.open(client)?;
        let evicted = group.evict(&owner, self.of.writer, self.ttl.as_duration()).await?;
        let (removed, expires_at, degraded) =
            (evicted.removed, evicted.expires_at, evicted.degraded);
        output::warn_if_degraded(degraded);
        // A mistyped name or the wrong key file names another group, where evicting succeeds too.
        if !removed {
            output::warn(format_args!(
                "the writer had no entry in this group of {}; if you expected one, check the \
                 group's name and --sign",
                owner.public_key()
            ));
        }
        let until = format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(expires_at));
        let text = format!("shut out until {until}; evict it again if its grant lasts longer");
        Ok(output.show(
            text,
            &json!({"removed": removed, "expires_at": expires_at, "degraded": degraded}),
        )?)
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Put {
    #[command(flatten)]
    of: AsWriter,
    /// The value, or - to read it from standard input, byte for byte
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// How long to keep it, such as 90, 10m or 7d
    #[arg(long, value_name = "TIME", default_value = "1h")]
    ttl: Ttl,
    /// Go on renewing it, with whichever grant is then in the file, and remove it on Ctrl-C
    #[arg(long)]
    keep: bool,
}

impl Action for Put {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (group, writer, grant) = self.of.open(client)?;
        let (value, ttl) = (read_value(&self.value)?, self.ttl.as_duration());
        let signals = self.keep.then(Signals::catch).transpose()?;
        let entry = group.put(&writer, &grant, &value, ttl).await.map_err(explain)?;
        show_signed(output, entry.seq, entry.expires_at, entry.degraded)?;
        let Some(signals) = signals else { return Ok(()) };
        let grants = follow_grant(self.of.grant, grant);
        keep(group.keep_alive_with(writer, grants, value, ttl).await?, signals, explain).await
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Remove {
    #[command(flatten)]
    of: AsWriter,
}

impl Action for Remove {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (group, writer, grant) = self.of.open(client)?;
        let outcome = group.remove(&writer, &grant).await.map_err(explain)?;
        let (removed, degraded) = (outcome.removed, outcome.degraded);
        output::warn_if_degraded(degraded);
        if removed || output.is_json {
            output.show("removed", &RemoveReply { removed, degraded })?;
        }
        ensure!(
            removed,
            Unmet("nothing was removed: this writer has no entry in the group".to_owned())
        );
        Ok(())
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct List {
    #[command(flatten)]
    of: AsReader,
    /// Wait until there is an entry, for ever or for this long; fail if none comes
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Option<Duration>>,
    /// Wait for this many entries
    #[arg(long, value_name = "N", requires = "wait", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_PAGE_ENTRIES as i64))]
    min: u16,
}

impl Action for List {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let group = client.group(self.of.from, self.of.key);
        let min = self.wait.map_or(0, |_| usize::from(self.min));
        if let Some(time) = self.wait {
            group.wait_for(min, time.unwrap_or(Duration::MAX)).await?;
        }
        let (mut entries, mut printed, mut degraded) = (group.entries(), 0, false);
        while let Some(entry) = entries.next().await.transpose()? {
            (printed, degraded) = (printed + 1, degraded || entry.degraded);
            output.show(line_of(&entry), &entry_json(entry))?;
        }
        output::warn_if_degraded(degraded);
        ensure!(printed >= min, Unmet(format!("the wait ended with {printed} of {min} entries")));
        Ok(())
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Watch {
    #[command(flatten)]
    of: AsReader,
}

impl Action for Watch {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        print_each(client.group(self.of.from, self.of.key).watch(), |event| {
            let (name, entry) = match event {
                Event::Put(entry) => ("put", entry),
                Event::Ready => return print_ready(output),
                Event::Remove(entry) => ("remove", entry),
                Event::Expire(entry) => ("expire", entry),
                _ => return Ok(()),
            };
            print_event(output, name, &line_of(&entry), entry_json(entry))
        })
        .await
    }
}

/// serde's own complaint could quote the file, which might be a private key given by mistake.
fn load_grant(path: &Path) -> anyhow::Result<Grant> {
    let parse = |text: &str| {
        serde_json::from_str(text).ok().context("it is not what `keyquay grant` prints")
    };
    key_file::read_with(path, parse)
}

/// Gives the grant that is in the file now, or else the last good one.
fn follow_grant(path: PathBuf, mut grant: Grant) -> impl FnMut() -> Grant {
    // A pipe can be read only once.
    let is_file = path.is_file();
    let parties = |grant: &Grant| (grant.owner, grant.key, grant.writer);
    move || {
        match is_file.then(|| load_grant(&path)) {
            Some(Ok(new)) if parties(&new) == parties(&grant) => grant = new,
            Some(Ok(_)) => {
                output::warn("--grant is now for another group or writer; using the earlier grant");
            }
            Some(Err(error)) => {
                output::warn(format_args!("{}; using the earlier grant", output::describe(error)));
            }
            None => {}
        }
        grant
    }
}

fn explain(error: Error) -> anyhow::Error {
    match &error {
        Error::Refused { problem, .. } if problem.current_seq == Some(SignedRecord::MAX_SEQ) => {
            anyhow::Error::from(error).context("this writer has been shut out of the group")
        }
        _ => error.into(),
    }
}

fn line_of(entry: &GroupEntry) -> Vec<u8> {
    [entry.writer.to_string().as_bytes(), b" ", &entry.value].concat()
}

fn entry_json(entry: GroupEntry) -> json::GroupEntry {
    json::GroupEntry {
        writer: entry.writer,
        grant: entry.grant.signature,
        grant_expires_at: entry.grant.expires_at,
        value: entry.value.as_text().map(str::to_owned),
        value_base64: entry.value,
        seq: entry.seq,
        expires_at: entry.expires_at,
        signature: entry.signature,
    }
}
