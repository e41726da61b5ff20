//! Who is calling, and whether they may: the one place where a request becomes a client.

mod bans;
mod passes;
mod proxies;
mod rate;
#[cfg(test)]
mod tests;
mod tokens;

use std::borrow::Cow;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use keyquay_node::Client;
use keyquay_protocol::{ErrorCode, Problem};
use parking_lot::{Mutex, RwLock};

use self::bans::Bans;
pub(crate) use self::passes::Pass;
use self::passes::Passes;
use self::proxies::Proxies;
pub(crate) use self::proxies::parse_network;
use self::rate::RateLimit;
pub(crate) use self::tokens::Tokens;
use self::tokens::{Fingerprint, Rate};
use crate::listen::Hangup;

/// The operator's choices. The default is a service open to all, with no proxy in front.
#[derive(Debug, Clone, Default)]
pub(crate) struct AccessConfig {
    /// Only these may say, in `X-Forwarded-For`, whom they speak for.
    pub trusted_proxies: Vec<IpNet>,
    pub tokens: Tokens,
    /// Where they came from, and are read again.
    pub tokens_file: Option<PathBuf>,
    pub require_token: bool,
    /// Requests a second, for each client.
    pub rate_limit: Option<NonZeroU32>,
}

/// The sender of one request.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    /// Who is charged for it.
    pub client: Client,
    /// Where it came from, before any trusted proxy.
    pub ip: IpAddr,
    /// `ip` is that of a proxy which is not trusted, or does not say for whom it speaks.
    pub is_proxy: bool,
    token: Option<Fingerprint>,
}

impl Identity {
    /// A caller that has no token, or a bad one.
    pub(crate) fn of_address(ip: IpAddr) -> Self {
        Self { client: Client::from_ip(ip), ip, is_proxy: false, token: None }
    }

    /// The address to tell the caller, who may go on to publish it.
    pub(crate) fn own_ip(&self) -> Result<IpAddr, Problem> {
        let detail = "a proxy hides the caller's address; it must send X-Forwarded-For, and the \
                      node's --trusted-proxy must name it";
        if self.is_proxy {
            Err(Problem::new(ErrorCode::InvalidRequest, detail))
        } else {
            Ok(self.ip)
        }
    }
}

/// Why a request may not go ahead: `unauthorized`, `banned` or `rate_limited`.
#[derive(Debug)]
pub(crate) struct Denied {
    pub problem: Problem,
    pub retry_after: Option<Duration>,
}

/// Shared by every public listener.
pub(crate) struct Access {
    proxies: Proxies,
    require_token: bool,
    rate_limit: Option<RateLimit>,
    tokens_file: Option<PathBuf>,
    /// Why that was refused when it was last read again.
    tokens_fault: Mutex<Option<String>>,
    rules: RwLock<Rules>,
    passes: Arc<Passes>,
}

/// What may change while the node serves.
struct Rules {
    tokens: Tokens,
    bans: Bans,
}

impl Access {
    pub(crate) fn new(config: AccessConfig) -> Arc<Self> {
        Arc::new(Self {
            proxies: Proxies::new(config.trusted_proxies),
            require_token: config.require_token,
            rate_limit: config.rate_limit.map(RateLimit::new),
            tokens_file: config.tokens_file,
            tokens_fault: Mutex::default(),
            rules: RwLock::new(Rules { tokens: config.tokens, bans: Bans::default() }),
            passes: Arc::default(),
        })
    }

    /// Works out who sent a request that arrived from `peer`, and whether they may come in.
    /// `access_token` is the query parameter of that name; an `Authorization` header outranks it.
    /// `hangup` is used if they are banned, or their token revoked, while the pass is held.
    pub(crate) fn admit(
        &self,
        (peer, hangup): (IpAddr, &Hangup),
        headers: &HeaderMap,
        access_token: Option<&str>,
    ) -> (Identity, Result<Pass, Problem>) {
        let (ip, is_proxy) = self.proxies.origin(peer, headers);
        let by_address = Identity { is_proxy, ..Identity::of_address(ip) };
        let refuse = |code, detail: &str| (by_address.clone(), Err(Problem::new(code, detail)));
        // Held until the pass is issued, so that no change of the rules can miss it.
        let Rules { tokens, bans } = &*self.rules.read();
        if bans.cover(ip) {
            return refuse(ErrorCode::Banned, "the operator has banned this address's network");
        }
        // On a node that has no tokens, credentials are meant for a proxy in front of it.
        let token = if tokens.is_empty() {
            None
        } else {
            authorization(headers).or(access_token.map(|token| token.trim().as_bytes().into()))
        };
        let token = token.filter(|token| !token.is_empty()).map(|token| Fingerprint::of(&token));
        let identity = match token.as_ref().map(|token| tokens.holder(token)) {
            Some(Some(holder)) => Identity { client: holder.client.clone(), ip, is_proxy, token },
            Some(None) => {
                let detail = "the token is not one that this service knows";
                return refuse(ErrorCode::Unauthorized, detail);
            }
            None if self.require_token => {
                let detail = "this service needs a token: send `Authorization: Bearer TOKEN`";
                return refuse(ErrorCode::Unauthorized, detail);
            }
            None => by_address,
        };
        let pass = self.passes.issue(&identity, hangup);
        (identity, Ok(pass))
    }

    /// Whose token this is, if it is one.
    pub(crate) fn holder(&self, token: &str) -> Option<Client> {
        let token = Fingerprint::of(token.trim().as_bytes());
        Some(self.rules.read().tokens.holder(&token)?.client.clone())
    }

    /// Counts one request against its token's rate limit, or else the node's.
    pub(crate) fn charge(&self, Identity { client, token, .. }: &Identity) -> Result<(), Denied> {
        let of_token = |token| Some(self.rules.read().tokens.holder(token)?.rate.clone());
        match token.as_ref().and_then(of_token).unwrap_or_default() {
            Rate::Usual => self.rate_limit.as_ref().map_or(Ok(()), |limit| limit.charge(client)),
            Rate::Own(limit) => limit.charge(client),
            Rate::Off => Ok(()),
        }
    }

    pub(crate) fn is_banned(&self, ip: IpAddr) -> bool {
        self.rules.read().bans.cover(ip)
    }

    /// Keeps out just these networks, and ends what their clients have open.
    pub(crate) fn ban(&self, networks: Vec<IpNet>) {
        let bans = Bans::new(networks);
        if self.rules.read().bans != bans {
            self.change(|rules| rules.bans = bans);
        }
    }

    /// Reads the tokens file again, ends what revoked tokens have open, and says how many are left.
    /// If the file is bad, nothing changes. This blocks.
    pub(crate) fn reload_tokens(&self) -> Result<usize, String> {
        let path = self.tokens_file.as_ref().ok_or("this node has no --tokens-file")?;
        // Held throughout, so that of two readings the later one stays.
        let mut fault = self.tokens_fault.lock();
        let loaded = Tokens::load(path).map_err(|error| error.to_string());
        *fault = loaded.as_ref().err().cloned();
        let tokens = loaded.map_err(|cause| format!("{cause}; the old tokens stay"))?;
        let count = tokens.len();
        self.change(|rules| rules.tokens = tokens);
        tracing::info!(tokens = count, "read the tokens file again");
        Ok(count)
    }

    pub(crate) fn tokens_fault(&self) -> Option<String> {
        self.tokens_fault.try_lock()?.clone()
    }

    fn change(&self, edit: impl FnOnce(&mut Rules)) {
        let rules = &mut *self.rules.write();
        edit(rules);
        self.passes.hang_up_on(|Identity { ip, token, .. }| {
            rules.bans.cover(*ip)
                || token.as_ref().is_some_and(|it| rules.tokens.holder(it).is_none())
        });
    }

    /// Whether `peer` may have more than so many `connections`, by using a token that allows more
    /// watches than usual: two for each of them.
    pub(crate) fn has_token_for_more(&self, peer: IpAddr, connections: usize) -> bool {
        let is_enough = |watches: usize| watches > Client::USUAL_WATCHES.max(connections / 2);
        let any_does = is_enough(self.rules.read().tokens.most_watches());
        let is_theirs = |it: &Identity| it.ip == peer.to_canonical();
        any_does && self.passes.any(|it| is_theirs(it) && is_enough(it.client.most_watches()))
    }

    /// Whether connections from `peer` carry the requests of many clients.
    pub(crate) fn is_trusted_proxy(&self, peer: IpAddr) -> bool {
        self.proxies.trusts(peer)
    }
}

/// The token in the `Authorization` header, if it has a scheme that carries one.
fn authorization(headers: &HeaderMap) -> Option<Cow<'_, [u8]>> {
    let header = headers.get(header::AUTHORIZATION)?.as_bytes().trim_ascii();
    let (scheme, credentials) = header.split_at(header.iter().position(u8::is_ascii_whitespace)?);
    let credentials = credentials.trim_ascii();
    if scheme.eq_ignore_ascii_case(b"bearer") {
        Some(credentials.into())
    } else if scheme.eq_ignore_ascii_case(b"basic") {
        // XML-RPC libraries can send nothing else. They make it from `http://name:TOKEN@host` or
        // from `http://TOKEN@host`.
        let pair = BASE64_STANDARD.decode(credentials).unwrap_or_else(|_| credentials.into());
        let token = pair.splitn(2, |&byte| byte == b':').filter(|part| !part.is_empty()).last()?;
        Some(token.to_vec().into())
    } else {
        None
    }
}
