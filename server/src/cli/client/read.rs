//! `get` and `get-immutable`.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::ensure;
use keyquay_client::{Client, ContentHash, Entry, Key, Page, PublicKey, Query, Signed, Value};
use keyquay_protocol::json::{self, GetImmutableReply, GetReply, GetSignedReply};
use keyquay_protocol::{MAX_PAGE_ENTRIES, parse_duration};

use super::problem::{Unmet, not_found};
use super::write::seconds;
use super::{Action, Output, output, parse_key};

#[derive(clap::Args)]
pub(in crate::cli) struct Get {
    /// Any text, or its SHA-1 as 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// Wait until there is a value, for ever or for this long; fail if none comes
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Option<Duration>>,
    /// Wait for this many values
    #[arg(long, value_name = "N", requires = "wait")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_PAGE_ENTRIES as i64))]
    min: Option<u16>,
    /// Print no more than this many
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Print the newest value first
    #[arg(long)]
    newest: bool,
    /// Print the record that the owner of this public key signed, after checking it
    #[arg(long, value_name = "PUBLIC_KEY", conflicts_with_all = ["min", "limit", "newest"])]
    from: Option<PublicKey>,
    /// Write the exact bytes to a file or pipe, with nothing between or after values
    #[arg(long, conflicts_with = "json")]
    raw: bool,
}

impl Action for Get {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let patience = self.wait.map(|time| time.unwrap_or(Duration::MAX));
        match self.from {
            Some(public_key) => self.signed(client, output, public_key, patience).await,
            None => self.plain(client, output, patience).await,
        }
    }
}

impl Get {
    async fn plain(
        &self,
        client: &Client,
        output: Output,
        patience: Option<Duration>,
    ) -> anyhow::Result<()> {
        let limit = self.limit.map_or(usize::MAX, NonZeroUsize::get);
        let min = patience.map_or(0, |_| self.min.map_or(1, usize::from));
        ensure!(min <= limit, "--min must be at most --limit");
        let query = |printed: usize| {
            let query = Query::new(self.key).limit(MAX_PAGE_ENTRIES.min(limit - printed));
            if self.newest { query.newest_first() } else { query }
        };

        let mut page = match patience {
            Some(patience) => client.wait_for(query(0), min, patience).await?,
            None => client.get(query(0)).await?,
        };
        let (mut printed, mut degraded) = (0, false);
        loop {
            page.entries.truncate(limit - printed);
            self.print(&page, output)?;
            printed += page.entries.len();
            degraded |= page.degraded;
            let Some(cursor) = page.cursor.filter(|_| printed < limit) else { break };
            page = client.get(query(printed).starting_at(cursor)).await?;
        }
        output::warn_if_degraded(degraded);
        ensure!(printed >= min, Unmet(format!("the wait ended with {printed} of {min} values")));
        Ok(())
    }

    fn print(&self, page: &Page, output: Output) -> std::io::Result<()> {
        if !output.is_json {
            return page.entries.iter().try_for_each(|entry| output::value(&entry.value, self.raw));
        }
        output::json(&GetReply {
            key: self.key,
            values: page.entries.iter().map(entry_json).collect(),
            cursor: page.cursor.as_ref().map(|cursor| cursor.as_str().to_owned()),
            version: page.version,
            degraded: page.degraded,
        })
    }

    async fn signed(
        &self,
        client: &Client,
        output: Output,
        public_key: PublicKey,
        patience: Option<Duration>,
    ) -> anyhow::Result<()> {
        let found = match patience {
            Some(patience) => client.wait_for_signed(public_key, self.key, None, patience).await?,
            None => client.get_signed(public_key, self.key).await?,
        };
        let record = found
            .ok_or_else(|| not_found("this public key has no signed record under this key"))?;
        output::warn_if_degraded(record.degraded);
        if !output.is_json {
            return Ok(output::value(&record.value, self.raw)?);
        }
        Ok(output::json(&signed_json(record))?)
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct GetImmutable {
    /// The 64 hex digits that put-immutable printed
    hash: ContentHash,
    /// Write the exact bytes to a file or pipe
    #[arg(long, conflicts_with = "json")]
    raw: bool,
}

impl Action for GetImmutable {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let found = client.get_immutable(self.hash).await?;
        let found = found.ok_or_else(|| not_found("no value has this hash"))?;
        output::warn_if_degraded(found.degraded);
        if !output.is_json {
            return Ok(output::value(&found.value, self.raw)?);
        }
        Ok(output::json(&GetImmutableReply {
            value: text_of(&found.value),
            value_base64: found.value,
            ttl: seconds(found.ttl),
            degraded: found.degraded,
        })?)
    }
}

pub(super) fn signed_json(record: Signed) -> GetSignedReply {
    let Signed { value, seq, expires_at, signature, degraded, .. } = record;
    GetSignedReply {
        value: text_of(&value),
        value_base64: value,
        seq,
        expires_at,
        signature,
        degraded,
    }
}

pub(super) fn entry_json(entry: &Entry) -> json::Entry {
    json::Entry {
        value: text_of(&entry.value),
        value_base64: entry.value.clone(),
        value_hash: entry.value.digest(),
        ttl: seconds(entry.ttl),
        secret_hash: entry.secret_hash,
    }
}

fn text_of(value: &Value) -> Option<String> {
    value.as_text().map(str::to_owned)
}
