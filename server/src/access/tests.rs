//! Identity from headers as proxies and clients really send them, and the tokens file.

use axum::http::HeaderValue;

use super::tokens::Mistake;
use super::*;

const TOKEN: &str = "0123456789abcdef";
const OTHER_TOKEN: &str = "fedcba9876543210";

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

impl Access {
    fn identify(
        &self,
        peer: IpAddr,
        headers: &HeaderMap,
        token: Option<&str>,
    ) -> Result<Identity, Problem> {
        let (identity, pass) = self.admit((peer, &Hangup::default()), headers, token);
        pass.map(|_| identity)
    }
}

fn headers(name: &'static str, lines: &[&[u8]]) -> HeaderMap {
    let line = |line: &&[u8]| (name.parse().unwrap(), HeaderValue::from_bytes(line).unwrap());
    lines.iter().map(line).collect()
}

fn origin(peer: &str, forwarded_for: &[&[u8]]) -> IpAddr {
    let trusted_proxies = ["10.0.0.0/8", "::1"].map(|text| parse_network(text).unwrap()).into();
    let access = Access::new(AccessConfig { trusted_proxies, ..AccessConfig::default() });
    let identity = access.identify(ip(peer), &headers("x-forwarded-for", forwarded_for), None);
    let Identity { client, ip, .. } = identity.unwrap();
    assert_eq!(client, Client::from_ip(ip));
    ip
}

fn with_tokens(require_token: bool) -> Arc<Access> {
    let tokens = Tokens::parse(format!("lab {TOKEN} 3").as_bytes()).unwrap();
    Access::new(AccessConfig { tokens, require_token, ..AccessConfig::default() })
}

fn client(access: &Access, authorization: &str) -> Result<Client, ErrorCode> {
    let headers = headers("authorization", &[authorization.as_bytes()]);
    let identity = access.identify(ip("192.0.2.1"), &headers, None);
    identity.map(|identity| identity.client).map_err(|problem| problem.code)
}

fn basic(pair: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

#[test]
fn a_forwarded_address_is_read_in_every_form_that_proxies_send() {
    for (entry, expected) in [
        ("192.0.2.1", "192.0.2.1"),
        ("192.0.2.1:4711", "192.0.2.1"),
        ("\t192.0.2.1 ,", "192.0.2.1"),
        ("2001:DB8::1", "2001:db8::1"),
        ("[2001:db8::1]", "2001:db8::1"),
        ("[2001:db8::1]:4711", "2001:db8::1"),
        ("\"[2001:db8::1]:4711\"", "2001:db8::1"),
        ("fe80::1%eth0", "fe80::1"),
        ("::ffff:192.0.2.1", "192.0.2.1"),
        ("[::ffff:192.0.2.1]:4711", "192.0.2.1"),
    ] {
        assert_eq!(origin("10.0.0.1", &[entry.as_bytes()]), ip(expected), "{entry}");
    }
}

#[test]
fn a_chain_is_read_from_the_right_past_trusted_hops() {
    let client = ip("192.0.2.1");
    assert_eq!(origin("::1", &[b"198.51.100.9, 192.0.2.1, 10.1.1.1"]), client);
    assert_eq!(origin("::1", &[b"198.51.100.9", b"192.0.2.1", b"::ffff:10.1.1.1"]), client);
    assert_eq!(origin("::ffff:10.0.0.1", &[b"10.9.9.9,192.0.2.1"]), client);
    assert_eq!(origin("10.0.0.1", &[b"\xff\xfe, 192.0.2.1"]), client);
    assert_eq!(origin("10.0.0.1", &[b"10.3.3.3, 10.2.2.2"]), ip("10.3.3.3"));
}

#[test]
fn nothing_left_of_an_unreadable_hop_is_believed() {
    assert_eq!(origin("10.0.0.1", &[b"198.51.100.9, unknown"]), ip("10.0.0.1"));
    assert_eq!(origin("10.0.0.1", &[b"198.51.100.9, unknown, 10.2.2.2"]), ip("10.2.2.2"));
    assert_eq!(origin("10.0.0.1", &[]), ip("10.0.0.1"));
}

#[test]
fn a_stranger_cannot_name_another_address() {
    assert_eq!(origin("::ffff:192.0.2.1", &[b"198.51.100.9, 10.0.0.1"]), ip("192.0.2.1"));
}

#[test]
fn a_proxys_address_is_never_given_as_the_callers_own() {
    let trusted_proxies = vec![parse_network("10.0.0.1").unwrap()];
    let access = Access::new(AccessConfig { trusted_proxies, ..AccessConfig::default() });
    for (peer, name, line, own) in [
        ("10.0.0.2", "x-forwarded-for", "192.0.2.1", None),
        ("::1", "forwarded", "for=192.0.2.1", None),
        ("10.0.0.1", "x-real-ip", "192.0.2.1", None),
        ("10.0.0.1", "x-forwarded-for", "unknown", None),
        ("10.0.0.1", "x-forwarded-for", "192.0.2.1, 10.0.0.2", None),
        ("10.0.0.1", "x-forwarded-for", "10.0.0.2", Some("10.0.0.2")),
        ("10.0.0.1", "x-forwarded-for", "10.0.0.1", Some("10.0.0.1")),
        ("10.0.0.1", "x-forwarded-for", "10.0.0.2, 192.0.2.1", Some("192.0.2.1")),
        ("192.0.2.1", "x-forwarded-for", "10.0.0.2", Some("192.0.2.1")),
        ("10.0.0.2", "accept", "*/*", Some("10.0.0.2")),
    ] {
        let identity = access.identify(ip(peer), &headers(name, &[line.as_bytes()]), None).unwrap();
        assert_eq!(identity.own_ip().ok(), own.map(ip), "{peer} with {name}: {line}");
    }
}

#[test]
fn a_trusted_proxy_is_an_address_or_a_network() {
    for (text, expected) in [
        (" 127.0.0.1 ", "127.0.0.1/32"),
        ("10.1.2.3/8", "10.0.0.0/8"),
        ("FD00::/8", "fd00::/8"),
        ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
    ] {
        assert_eq!(parse_network(text).unwrap().to_string(), expected);
    }
    for text in ["", "localhost", "10.0.0.0/33", "127.0.0.1:80"] {
        assert!(parse_network(text).is_err(), "{text}");
    }
}

#[test]
fn a_token_names_its_holder_however_it_is_sent() {
    let access = with_tokens(true);
    let lab = Client::from_token("lab", 3);
    for authorization in [
        format!("Bearer {TOKEN}"),
        format!("bearer  {TOKEN} "),
        basic(&format!("anyone:{TOKEN}")),
        basic(&format!("{TOKEN}:")),
        basic(TOKEN),
    ] {
        assert_eq!(client(&access, &authorization), Ok(lab.clone()), "{authorization}");
    }
    let identity = access.identify(ip("192.0.2.1"), &HeaderMap::new(), Some(TOKEN)).unwrap();
    assert_eq!((identity.client, identity.ip), (lab, ip("192.0.2.1")));
}

#[test]
fn a_wrong_token_is_refused_even_where_none_is_needed() {
    for authorization in [format!("Bearer {OTHER_TOKEN}"), basic("lab:"), "Basic !".into()] {
        assert_eq!(client(&with_tokens(false), &authorization), Err(ErrorCode::Unauthorized));
    }
}

#[test]
fn a_caller_without_a_token_is_its_address_unless_one_is_required() {
    for authorization in ["", "Bearer ", "Negotiate abc"] {
        let by_address = Ok(Client::from_ip(ip("192.0.2.1")));
        assert_eq!(client(&with_tokens(false), authorization), by_address);
        assert_eq!(client(&with_tokens(true), authorization), Err(ErrorCode::Unauthorized));
    }
}

#[test]
fn a_node_without_tokens_ignores_credentials_meant_for_its_proxy() {
    let access = Access::new(AccessConfig::default());
    assert_eq!(client(&access, &basic("user:password")), Ok(Client::from_ip(ip("192.0.2.1"))));
}

#[test]
fn a_tokens_file_reads_the_same_however_it_was_saved() {
    let text = format!("\u{feff}# staff\r\n\r\n  lab\t{TOKEN}  3 # new\rzoë {OTHER_TOKEN}");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let tokens = Tokens::parse(bytes).unwrap();
        let holder =
            |token: &str| &tokens.holder(&Fingerprint::of(token.as_bytes())).unwrap().client;
        assert_eq!(*holder(TOKEN), Client::from_token("lab", 3));
        assert_eq!(*holder(OTHER_TOKEN), Client::from_token("zoë", 1));
    }
}

#[test]
fn a_mistake_in_the_tokens_file_is_reported_with_its_line() {
    for (line, mistake) in [
        (OTHER_TOKEN.to_owned(), Mistake::Fields),
        (format!("my lab {OTHER_TOKEN} 2"), Mistake::Fields),
        (format!("ops: {OTHER_TOKEN}"), Mistake::Name),
        (format!("{OTHER_TOKEN} ops"), Mistake::Token),
        (format!("ops \"{OTHER_TOKEN}\""), Mistake::Token),
        (format!("ops {OTHER_TOKEN} 0"), Mistake::Weight),
        (format!("ops {OTHER_TOKEN} 1.5"), Mistake::Weight),
        (format!("ops {TOKEN}"), Mistake::RepeatedToken),
        (format!("lab {OTHER_TOKEN} 2"), Mistake::ConflictingTerms),
        (format!("lab {OTHER_TOKEN} rate=5"), Mistake::ConflictingTerms),
        (format!("ops {OTHER_TOKEN} rate=5 2"), Mistake::Fields),
        (format!("ops {OTHER_TOKEN} rate=fast"), Mistake::Option),
        (format!("ops {OTHER_TOKEN} rate=1 rate=2"), Mistake::Option),
        (format!("ops {OTHER_TOKEN} watches=0"), Mistake::Option),
        (format!("ops {OTHER_TOKEN} 2 wathces=9"), Mistake::Option),
    ] {
        let file = format!("lab {TOKEN}\n\n{line}\n");
        assert_eq!(Tokens::parse(file.as_bytes()).unwrap_err(), (3, mistake), "{line}");
    }
}

#[test]
fn the_rate_limit_slows_only_the_client_that_passes_it() {
    let rate_limit = NonZeroU32::new(2);
    let access = Access::new(AccessConfig { rate_limit, ..AccessConfig::default() });
    let identity = |peer| access.identify(ip(peer), &HeaderMap::new(), None).unwrap();

    let denied = (0..100).find_map(|_| access.charge(&identity("2001:db8::1")).err()).unwrap();
    assert_eq!(denied.problem.code, ErrorCode::RateLimited);
    assert!(denied.retry_after.unwrap() <= Duration::from_millis(500));
    assert!(access.charge(&identity("2001:db8:0:1::1")).is_ok());
}

#[test]
fn a_token_may_have_a_rate_of_its_own_or_none() {
    let served = |terms: &str| {
        let tokens = Tokens::parse(format!("lab {TOKEN} {terms}").as_bytes()).unwrap();
        let rate_limit = NonZeroU32::new(2);
        let access = Access::new(AccessConfig { tokens, rate_limit, ..AccessConfig::default() });
        let lab = access.identify(ip("192.0.2.1"), &HeaderMap::new(), Some(TOKEN)).unwrap();
        (0..1000).take_while(|_| access.charge(&lab).is_ok()).count()
    };
    assert!((2..20).contains(&served("")));
    assert!((20..200).contains(&served("3 watches=9 RATE=20")));
    assert_eq!(served("rate=Off"), 1000);
}

#[test]
fn an_address_has_more_connections_only_while_it_uses_a_token_with_many_watches() {
    let tokens = Tokens::parse(format!("office {TOKEN} watches=2000").as_bytes()).unwrap();
    let access = Access::new(AccessConfig { tokens, ..AccessConfig::default() });
    let (office, other) = (ip("192.0.2.1"), ip("192.0.2.2"));
    let (_, pass) = access.admit((office, &Hangup::default()), &HeaderMap::new(), Some(TOKEN));
    assert!(access.has_token_for_more(office, 3999) && !access.has_token_for_more(office, 4000));
    assert!(!access.has_token_for_more(other, 1024));
    drop(pass);
    assert!(!access.has_token_for_more(office, 1024));
}
