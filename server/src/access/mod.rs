//! Who is calling, and whether they may: the one place where a request becomes a client.

mod proxies;
mod rate;
#[cfg(test)]
mod tests;
mod tokens;

use std::borrow::Cow;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use keyquay_node::Client;
use keyquay_protocol::{ErrorCode, Problem};

use self::proxies::Proxies;
pub(crate) use self::proxies::parse_network;
use self::rate::RateLimit;
pub(crate) use self::tokens::Tokens;

/// The operator's choices. The default is a service open to all, with no proxy in front.
#[derive(Debug, Clone, Default)]
pub(crate) struct AccessConfig {
    /// Only these may say, in `X-Forwarded-For`, whom they speak for.
    pub trusted_proxies: Vec<IpNet>,
    pub tokens: Tokens,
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
}

impl Identity {
    /// Stands for a caller that has shown a bad token, or none where one is needed.
    pub(crate) fn of_address(ip: IpAddr) -> Self {
        Self { client: Client::from_ip(ip), ip, is_proxy: false }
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

/// Why a request may not go ahead: `unauthorized` or `rate_limited`.
#[derive(Debug)]
pub(crate) struct Denied {
    pub problem: Problem,
    pub retry_after: Option<Duration>,
}

impl Denied {
    fn unauthorized(detail: &str) -> Self {
        Self { problem: Problem::new(ErrorCode::Unauthorized, detail), retry_after: None }
    }
}

/// Shared by every public listener.
pub(crate) struct Access {
    proxies: Proxies,
    tokens: Tokens,
    require_token: bool,
    rate_limit: Option<RateLimit>,
}

impl Access {
    pub(crate) fn new(config: AccessConfig) -> Arc<Self> {
        Arc::new(Self {
            proxies: Proxies::new(config.trusted_proxies),
            tokens: config.tokens,
            require_token: config.require_token,
            rate_limit: config.rate_limit.map(RateLimit::new),
        })
    }

    /// Works out who sent a request that arrived from `peer`. `access_token` is the query
    /// parameter of that name; an `Authorization` header outranks it.
    pub(crate) fn identify(
        &self,
        peer: IpAddr,
        headers: &HeaderMap,
        access_token: Option<&str>,
    ) -> Result<Identity, Denied> {
        let (ip, is_proxy) = self.proxies.origin(peer, headers);
        // On a node that has no tokens, credentials are meant for a proxy in front of it.
        let token = if self.tokens.is_empty() {
            None
        } else {
            authorization(headers).or(access_token.map(|token| token.trim().as_bytes().into()))
        };
        let client = match token.filter(|token| !token.is_empty()) {
            Some(token) => self.tokens.holder(&token).ok_or_else(|| {
                Denied::unauthorized("the token is not one that this service knows")
            })?,
            None if self.require_token => {
                return Err(Denied::unauthorized(
                    "this service needs a token: send `Authorization: Bearer TOKEN`",
                ));
            }
            None => Client::from_ip(ip),
        };
        Ok(Identity { client, ip, is_proxy })
    }

    /// Whose token this is, if it is one.
    pub(crate) fn holder(&self, token: &str) -> Option<Client> {
        self.tokens.holder(token.trim().as_bytes())
    }

    /// Counts one request against the rate limit.
    pub(crate) fn charge(&self, identity: &Identity) -> Result<(), Denied> {
        self.rate_limit.as_ref().map_or(Ok(()), |limit| limit.charge(&identity.client))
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
