//! The frames that a client sends: calls, and cancellations.

use std::borrow::Cow;
use std::fmt::Write as _;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, Uri};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::Number;
use serde_json::value::RawValue;

use crate::gateway::failure::Failure;

/// As for the request line of HTTP.
const MAX_PATH_BYTES: usize = 32 << 10;

const FORM: &str = r#"a frame must be a call, such as {"id":1,"method":"GET","path":"/v1/status"} with an optional "body", or {"cancel":1}; ids are numbers"#;

pub(crate) enum Frame {
    /// With what it asks for, unless that is no request.
    Call(Number, Result<Request, Failure>),
    Cancel(Number),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    id: Option<Number>,
    #[serde(borrow)]
    method: Option<Text<'a>>,
    #[serde(borrow)]
    path: Option<Text<'a>>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
    cancel: Option<Number>,
}

/// serde borrows a `Cow` only where it is the whole of a field.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Frame {
    /// Its errors never repeat the frame, which may hold a secret.
    pub(crate) fn parse(text: String) -> Result<Self, Failure> {
        let frame = Bytes::from(text);
        let json = frame.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&frame);
        // serde would also take an array, as the fields in order.
        let is_object = json.trim_ascii_start().starts_with(b"{");
        match serde_json::from_slice(json) {
            Err(error) if !error.is_data() => {
                Err(Failure::invalid(format!("the frame is not valid JSON: {error}")))
            }
            Ok(Fields {
                id: Some(id),
                method: Some(method),
                path: Some(path),
                body,
                cancel: None,
            }) if is_object => {
                let body = body.map(|body| frame.slice_ref(body.get().as_bytes()));
                Ok(Self::Call(id, request(&method.0, &path.0, body)))
            }
            Ok(Fields { id: None, method: None, path: None, body: None, cancel: Some(id) })
                if is_object =>
            {
                Ok(Self::Cancel(id))
            }
            _ => Err(Failure::invalid(FORM)),
        }
    }
}

fn request(method: &str, path: &str, body: Option<Bytes>) -> Result<Request, Failure> {
    let known = [Method::GET, Method::POST, Method::PUT];
    let method = known.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(method));
    let mut request = Request::new(Body::from(body.unwrap_or(Bytes::from_static(b"{}"))));
    *request.method_mut() =
        method.ok_or_else(|| Failure::invalid("method must be GET, POST or PUT"))?;
    *request.uri_mut() = uri(path).ok_or_else(|| {
        Failure::invalid(format!(
            "path must begin with a slash, as in /v1/keys/KEY, and be at most {MAX_PATH_BYTES} bytes"
        ))
    })?;
    Ok(request)
}

/// Escapes what a URL cannot hold, as a browser would, so that a key can be written as it is.
fn uri(path: &str) -> Option<Uri> {
    let mut escaped = String::with_capacity(path.len());
    for byte in path.bytes() {
        if byte.is_ascii_graphic() && !br##""#<>`"##.contains(&byte) {
            escaped.push(byte.into());
        } else {
            write!(escaped, "%{byte:02X}").ok()?;
        }
    }
    let is_path = path.starts_with('/') && escaped.len() <= MAX_PATH_BYTES;
    is_path.then(|| escaped.try_into().ok())?
}
