//! Who may give a command: whoever shows the admin token or, if there is none, this machine.

use std::fs::File;
use std::io::Read as _;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context as _, ensure};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use keyquay_protocol::ErrorCode;
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq as _;

use crate::gateway::Failure;

const MIN_TOKEN_CHARS: usize = 16;
const MAX_TOKEN_CHARS: usize = 512;

/// Anything longer is some other file.
const MAX_FILE_BYTES: u64 = 16 << 10;

/// What `--admin-token-file` holds. It has no `Debug`, so it cannot reach a log.
#[derive(Clone)]
pub(crate) struct AdminToken(String);

impl AdminToken {
    /// An error leaves out the path, in case it is the token itself, given by mistake.
    pub(crate) fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
            let token = encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned();
            ensure!(
                (MIN_TOKEN_CHARS..=MAX_TOKEN_CHARS).contains(&token.len())
                    && token.chars().all(|c| c.is_ascii_graphic()),
                "it must hold one word of {MIN_TOKEN_CHARS} to {MAX_TOKEN_CHARS} ASCII characters; \
                 `openssl rand -hex 32` makes one"
            );
            Ok(Self(token))
        };
        read().context("cannot use --admin-token-file")
    }

    /// The `Authorization` header that shows it.
    pub(crate) fn authorization(&self) -> HeaderValue {
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.0)).expect("it is ASCII");
        value.set_sensitive(true);
        value
    }

    /// Compares digests, so that the time taken tells nothing of the token or its length.
    fn is_shown_in(&self, headers: &HeaderMap) -> bool {
        let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let (scheme, shown) = value.and_then(|value| value.split_once(' ')).unwrap_or_default();
        scheme.eq_ignore_ascii_case("bearer")
            && Sha256::digest(shown.trim())[..].ct_eq(&Sha256::digest(&self.0)[..]).into()
    }
}

pub(super) async fn require_operator(
    State(token): State<Option<AdminToken>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    check(token.as_ref(), peer, request.headers())
        .map_err(|detail| Failure::new(ErrorCode::Unauthorized, detail))?;
    Ok(next.run(request).await)
}

fn check(
    token: Option<&AdminToken>,
    peer: SocketAddr,
    headers: &HeaderMap,
) -> Result<(), &'static str> {
    // A proxy on this machine calls from loopback, on behalf of anyone.
    let is_forwarded = headers.keys().map(|name| name.as_str()).any(|name| {
        name.starts_with("x-forwarded") || matches!(name, "forwarded" | "via" | "x-real-ip")
    });
    match token {
        Some(token) if token.is_shown_in(headers) => Ok(()),
        Some(_) => Err("a command needs this node's admin token; give --admin-token-file"),
        None if peer.ip().to_canonical().is_loopback() && !is_forwarded => Ok(()),
        None => Err("this node takes commands only from its own machine, and through no proxy, \
                     unless it is started with --admin-token-file"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_machine_may_give_a_command_only_with_the_token() {
        let token = AdminToken("0123456789abcdef".into());
        let shown = HeaderMap::from_iter([(header::AUTHORIZATION, token.authorization())]);
        for peer in ["10.0.0.10:1", "[2001:db8::1]:1", "[::ffff:10.0.0.10]:1"] {
            let peer = peer.parse().unwrap();
            assert!(check(None, peer, &shown).is_err());
            assert!(check(Some(&token), peer, &HeaderMap::new()).is_err());
            assert!(check(Some(&token), peer, &shown).is_ok());
        }
        for peer in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(check(None, peer.parse().unwrap(), &HeaderMap::new()).is_ok());
        }
    }
}
