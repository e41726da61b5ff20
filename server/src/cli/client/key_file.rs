//! Private keys on disk: `keygen`, and reading one for `--sign`.

use std::fs::{self, File};
use std::io::{ErrorKind, Read as _, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use keyquay_client::{Client, SigningKey, generate_signing_key};
use serde_json::json;

use super::{Action, Output};

/// A key takes about 120. Anything much longer is some other file.
const MAX_FILE_BYTES: u64 = 16 * 1024;

#[derive(clap::Args)]
pub(in crate::cli) struct Keygen {
    /// Where to write the key, as PKCS#8 PEM that only you can read. It must not exist yet
    keyfile: PathBuf,
    /// Make nothing; print the public key of an existing KEYFILE
    #[arg(long)]
    show: bool,
}

impl Action for Keygen {
    async fn run(self, _: &Client, output: Output) -> anyhow::Result<()> {
        let signing_key = if self.show { load(&self.keyfile)? } else { create(&self.keyfile)? };
        let public_key = signing_key.public_key();
        Ok(output.show(public_key.to_string(), &json!({ "public_key": public_key }))?)
    }
}

pub(super) fn load(path: &Path) -> anyhow::Result<SigningKey> {
    read_with(path, |text| Ok(SigningKey::from_pem(text)?))
}

/// Reads a small file of text, in whichever encoding an editor saved it.
pub(super) fn read_with<T>(
    path: &Path,
    parse: impl Fn(&str) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        parse(&encoding_rs::UTF_8.decode(&bytes).0)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn create(path: &Path) -> anyhow::Result<SigningKey> {
    let mut file = match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} already exists; --show prints its public key", path.display())
        }
        opened => opened.with_context(|| format!("cannot create {}", path.display()))?,
    };
    let signing_key = generate_signing_key();
    file.write_all(signing_key.to_pem().as_bytes())
        .and_then(|()| file.sync_all())
        // Half a key would only stand in the way of the next try.
        .inspect_err(|_| drop(fs::remove_file(path)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(signing_key)
}
