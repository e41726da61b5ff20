//! What `keyquay admin` and the admin listener say to each other. Every command is a post,
//! and one that reads or writes rows may name its `consistency` in the query.

use keyquay_node::Usage;
use keyquay_protocol::Key;
use serde::{Deserialize, Serialize};

/// Takes a [`Block`], and gives [`Done`].
pub(crate) const BLOCK: &str = "/v1/admin/block";
/// Gives [`Listed`] keys, each with when it was blocked.
pub(crate) const BLOCKS: &str = "/v1/admin/blocks";
/// Takes a [`SetBan`], and gives [`Done`].
pub(crate) const BAN: &str = "/v1/admin/ban";
/// Gives [`Listed`] bans.
pub(crate) const BANS: &str = "/v1/admin/bans";
/// Takes an [`Inspect`], and gives a [`keyquay_node::Inspection`].
pub(crate) const INSPECT: &str = "/v1/admin/inspect";
/// Gives [`Top`].
pub(crate) const TOP: &str = "/v1/admin/top";
/// Gives the number of tokens.
pub(crate) const RELOAD: &str = "/v1/admin/reload";
/// Gives lines of [`Leaving`].
pub(crate) const LEAVE: &str = "/v1/admin/leave";
/// Takes a [`Forget`], and gives the member's whole id.
pub(crate) const FORGET: &str = "/v1/admin/forget";
/// Gives lines of rows between two [`Mark`]s.
pub(crate) const EXPORT: &str = "/v1/admin/export";
/// Takes whole lines of an export, and gives [`Imported`].
pub(crate) const IMPORT: &str = "/v1/admin/import";

/// Every command carries this, with any value.
pub(crate) const COMMAND_HEADER: &str = "keyquay-admin";

/// The version of the export format.
pub(crate) const FORMAT: u32 = 1;

/// The most that one request may import.
pub(crate) const MAX_BATCH_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Block {
    pub key: Key,
    pub blocked: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Done {
    pub degraded: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listed<T> {
    pub items: Vec<T>,
    pub degraded: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SetBan {
    pub network: String,
    /// Zero lifts the ban, and `None` is until then.
    pub seconds: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Inspect {
    pub key: Key,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Top {
    pub usage: Usage,
    pub silent_members: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Forget {
    /// The first digits will do.
    pub id: String,
    #[serde(default)]
    pub accept_loss: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
pub(crate) enum Leaving {
    HandingOver { stored_bytes: u64 },
    Left,
}

/// A line of an export that is not a row.
#[derive(Serialize, Deserialize)]
#[serde(tag = "export", rename_all = "snake_case")]
pub(crate) enum Mark {
    Begin {
        format: u32,
    },
    End {
        rows: u64,
        /// Some rows were read without a majority.
        degraded: bool,
        /// The share of all keys, from 0 to 1, that were left out since no replica answered.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        skipped_share: Option<f64>,
    },
    /// In place of `End`. It is for the command, which leaves it out of the file.
    Failed {
        reason: String,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Imported {
    pub stored: u64,
    pub expired: u64,
    /// The lines that were not rows, each with how many of the request's rows came before it.
    pub marks: Vec<(u64, Mark)>,
    /// Some rows were stored without a majority.
    pub degraded: bool,
    /// The first line that could not be imported. All before it were.
    pub stopped: Option<Stopped>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stopped {
    /// How many of the request's lines came before it.
    pub lines_before: u64,
    pub reason: String,
}

/// Appends `item` as one line of JSON.
pub(super) fn write_line(lines: &mut Vec<u8>, item: &impl Serialize) {
    serde_json::to_writer(&mut *lines, item).expect("these have only text as keys");
    lines.push(b'\n');
}
