//! The shared secret with which a command encrypts end to end.

use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use keyquay_client::Client;

const VARIABLE: &str = "KEYQUAY_ENCRYPT_WITH";

/// Anything longer is some other file.
const MAX_FILE_BYTES: usize = 4096;

#[derive(clap::Args)]
#[command(next_help_heading = "Encryption")]
pub(super) struct Encryption {
    /// Hide keys and values from the gateway with this shared secret; `openssl rand -hex 16` makes one
    #[arg(long, value_name = "SECRET", env = VARIABLE, allow_hyphen_values = true)]
    encrypt_with: Option<String>,
    /// The same, with the secret in a file
    #[arg(long, value_name = "FILE")]
    encrypt_with_file: Option<PathBuf>,
}

impl Encryption {
    pub(super) fn apply(self, client: Client) -> anyhow::Result<Client> {
        let secret = match (self.encrypt_with_file, self.encrypt_with) {
            (Some(path), _) => {
                read(&path).with_context(|| format!("cannot read {}", path.display()))?
            }
            (None, Some(secret)) => secret,
            // Other empty variables count as unset. This one would then send all in the clear.
            (None, None) if std::env::var_os(VARIABLE).is_some() => String::new(),
            (None, None) => return Ok(client),
        };
        Ok(client.encrypted(&secret)?)
    }
}

fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "a secret's file is at most {MAX_FILE_BYTES} bytes");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "a shared secret must be text in UTF-8");
    Ok(text.into_owned())
}
