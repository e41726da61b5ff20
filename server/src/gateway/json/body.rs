//! Reads a request's body as JSON, whatever its `Content-Type`.
//!
//! serde's messages quote the value at fault, which may be a secret, so they are reworded here.

use keyquay_protocol::json::{secret_from, value_from};
use keyquay_protocol::{Digest, Secret, Value};
use serde::de::DeserializeOwned;

use crate::gateway::failure::Failure;

/// The most characters of an unknown name that an error repeats.
const MAX_EXCERPT_CHARS: usize = 64;

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(body);
    if malformed {
        return Err(Failure::invalid("the body must be UTF-8; give other bytes as value_base64"));
    }
    if has_lost_its_quotes(text.trim()) {
        return Err(Failure::invalid(
            "the body is not valid JSON, and your shell may have removed or changed its quotes; \
             on Windows, put it in a file and give curl -d @FILE",
        ));
    }
    // serde would also take an array, as the fields in order.
    if !text.trim_start().starts_with('{') {
        return Err(Failure::invalid(r#"the body must be a JSON object, such as {"value":"red"}"#));
    }
    serde_json::from_str(&text).map_err(|error| Failure::invalid(explain::<T>(&text, &error)))
}

/// What cmd.exe and PowerShell make of `'{"value":"red"}'`, and of the ways to escape it.
fn has_lost_its_quotes(text: &str) -> bool {
    let fields = text.strip_prefix('{').map(str::trim_start);
    text.starts_with("'{") || fields.is_some_and(|it| !it.is_empty() && !it.starts_with(['"', '}']))
}

fn explain<T: DeserializeOwned>(text: &str, error: &serde_json::Error) -> String {
    if !error.is_data() {
        return format!("the body is not valid JSON: {error}");
    }
    // Following the path costs an allocation a field, so only a bad body pays for it.
    let json = &mut serde_json::Deserializer::from_str(text);
    let path = serde_path_to_error::deserialize::<_, T>(json).err().map(|e| e.path().to_string());
    let field = excerpt(&path.unwrap_or_default());

    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    match message.rsplit_once(", expected ") {
        Some((cause, known)) if cause.starts_with("unknown field") => {
            format!("unknown field `{field}`, expected {known}")
        }
        Some((_, expected)) => format!("{field} must be {expected}"),
        None if message.starts_with("must be") => format!("{field} {message}"),
        None => message.to_owned(),
    }
}

/// The start of a name that a caller made up, safe to print.
pub(super) fn excerpt(name: &str) -> String {
    name.chars().take(MAX_EXCERPT_CHARS).flat_map(char::escape_debug).collect()
}

/// The value that a body must give, in `value` or in `value_base64`.
pub(crate) fn value(text: Option<String>, base64: Option<String>) -> Result<Value, Failure> {
    value_from(text.as_deref(), base64.as_deref())?
        .ok_or_else(|| Failure::invalid("give value or value_base64"))
}

/// The secret that a body must give, in `secret` or in `secret_base64`.
pub(crate) fn secret(text: Option<String>, base64: Option<String>) -> Result<Secret, Failure> {
    secret_from(text.as_deref(), base64.as_deref())?
        .ok_or_else(|| Failure::invalid("give secret or secret_base64"))
}

/// Refuses to store under the empty secret, which an unset shell variable gives.
pub(crate) fn unless_empty(secret_hash: Digest) -> Result<Digest, Failure> {
    const OF_NOTHING: &[u8; 20] =
        b"\xda\x39\xa3\xee\x5e\x6b\x4b\x0d\x32\x55\xbf\xef\x95\x60\x18\x90\xaf\xd8\x07\x09";
    if secret_hash.as_bytes() == OF_NOTHING {
        return Err(Failure::invalid(
            "secret is empty, so anyone could remove the value; `openssl rand -hex 16` makes one",
        ));
    }
    Ok(secret_hash)
}

#[cfg(test)]
mod tests {
    use keyquay_protocol::json::{PutRequest, RemoveSignedRequest};

    use super::*;

    fn detail<T: DeserializeOwned>(body: &str) -> String {
        parse::<T>(body.as_bytes()).err().unwrap().problem.detail
    }

    #[test]
    fn a_body_is_read_as_editors_save_it() {
        let text = "\u{feff}\r\n{\"value\": \"café\",\r\n \"ttl\": null}\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for body in [text.as_bytes(), &utf16] {
            let request: PutRequest = parse(body).unwrap();
            assert_eq!((request.value.as_deref(), request.ttl), (Some("café"), None));
        }
    }

    #[test]
    fn a_refusal_names_the_field_and_never_repeats_its_value() {
        for (body, start) in [
            (r#"{"secret": 271828}"#, "secret must be a string"),
            (r#"{"secret_hash": "271828"}"#, "secret_hash must be 40 hex digits"),
            (r#"{"secert": "271828"}"#, "unknown field `secert`, expected one of `value`"),
            (r#"{"ttl": 0}"#, "ttl must be at least one second"),
            (r#"{"ttl": true}"#, "ttl must be seconds, or text"),
            (r#"{"ttl": 1, "ttl": 2}"#, "duplicate field `ttl`"),
            (r#"{"secret": "271828"#, "the body is not valid JSON: EOF"),
            (r#""271828""#, "the body must be a JSON object"),
            (r#"["v", null, null, "271828", null, null]"#, "the body must be a JSON object"),
            ("secret=271828", "the body must be a JSON object"),
        ] {
            let detail = detail::<PutRequest>(body);
            assert!(detail.starts_with(start) && !detail.contains("271828"), "{body}: {detail}");
        }
        assert_eq!(detail::<RemoveSignedRequest>("{}"), "missing field `seq`");
        assert_eq!(
            detail::<RemoveSignedRequest>(r#"{"seq": "x, expected 271828"}"#),
            "seq must be a whole number, 0 or more",
        );
    }

    #[test]
    fn json_that_a_shell_has_mangled_is_put_down_to_the_shell() {
        for body in ["'{value:red}'", "{value:red}", r#"{\"value\":\"red\"}"#, "{ 'value': 'red' }"]
        {
            assert!(detail::<PutRequest>(body).contains("your shell may have"), "{body}");
        }
    }

    #[test]
    fn a_whole_number_may_be_written_with_a_point() {
        let body =
            |seq| format!(r#"{{"seq": {seq}, "expires_at": 7.0, "signature": "{:0128}"}}"#, 0);
        let request: RemoveSignedRequest = parse(body("9007199254740991").as_bytes()).unwrap();
        assert_eq!((request.seq, request.expires_at), ((1 << 53) - 1, 7));
        for seq in ["1.5", "-1"] {
            assert!(detail::<RemoveSignedRequest>(&body(seq)).starts_with("seq must be a whole"));
        }
    }

    #[test]
    fn an_unknown_name_is_cut_short_and_escaped() {
        let detail = detail::<PutRequest>(&format!(r#"{{"\u001b{}": 1}}"#, "x".repeat(9000)));
        assert!(detail.starts_with(r"unknown field `\u{1b}xxx") && detail.len() < 200, "{detail}");
    }
}
