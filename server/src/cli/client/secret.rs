//! Where a command gets its secret: a flag, a file or a variable.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use keyquay_client::Secret;

const VARIABLE: &str = "KEYQUAY_SECRET";

/// Room for the longest secret in UTF-16, and blank lines.
const MAX_FILE_BYTES: u64 = 4 * Secret::MAX_BYTES as u64;

// (clap would show a doc comment.)
#[derive(clap::Args)]
pub(super) struct SecretArgs {
    /// Whoever knows this can remove what was stored with it; `openssl rand -hex 32` makes one
    #[arg(long, env = VARIABLE, allow_hyphen_values = true)]
    secret: Option<OsString>,
    /// Read the secret from this file, which keeps it out of `ps`
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

impl SecretArgs {
    /// Whether a flag gives one. The variable may have been set for other commands.
    pub(super) fn is_explicit(&self) -> bool {
        self.flag().is_some() || self.secret_file.is_some()
    }

    /// Not left to clap, which would repeat a secret that it refused.
    pub(super) fn read(&self) -> anyhow::Result<Option<Secret>> {
        let secret = match (self.flag(), &self.secret_file, &self.secret) {
            (Some(flag), file, _) => {
                ensure!(file.is_none(), "give --secret or --secret-file, not both");
                Secret::new(flag.as_encoded_bytes())?
            }
            // The path is left out, in case it is the secret itself, given by mistake.
            (None, Some(path), _) => load(path).context("cannot use --secret-file")?,
            (None, None, Some(variable)) => Secret::new(variable.as_encoded_bytes().trim_ascii())?,
            (None, None, None) => return Ok(None),
        };
        Ok(Some(secret))
    }

    pub(super) fn require(&self) -> anyhow::Result<Secret> {
        self.read()?.with_context(|| format!("give --secret, --secret-file or {VARIABLE}"))
    }

    fn flag(&self) -> Option<&OsString> {
        self.secret.as_ref().filter(|secret| env::var_os(VARIABLE).as_ref() != Some(secret))
    }
}

/// Text loses what editors add round it. Any other bytes are the secret as they are.
fn load(path: &Path) -> anyhow::Result<Secret> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    let limit = Secret::MAX_BYTES;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is too long; the limit is {limit} bytes");
    let (text, _, is_binary) = encoding_rs::UTF_8.decode(&bytes);
    let secret = if is_binary { &bytes } else { text.as_bytes().trim_ascii() };
    ensure!(!secret.is_empty(), "it is empty");
    Ok(Secret::new(secret)?)
}
