//! Reads a `methodCall` as real clients write it. dxr parses; this only tidies what it is given.

use dxr::{MethodCall, Value};
use encoding_rs::{Encoding, UTF_8};

use crate::gateway::failure::Failure;

/// Whether the body is meant as XML, well formed or not.
pub(super) fn is_xml(body: &[u8]) -> bool {
    UTF_8.decode(body).0.trim_start().starts_with('<')
}

/// The method's name and its arguments.
pub(super) fn method_call(body: &[u8]) -> Result<(String, Vec<Value>), Failure> {
    // Undeclared Latin-1 turns up in the application string, where the loss of a letter does no harm.
    let (text, ..) = declared_encoding(body).unwrap_or(UTF_8).decode(body);
    // C clients may count the NUL that ends their string.
    let text = text.trim_end_matches('\0').trim_start();
    // The declaration is no longer true.
    let text = text.split_once("?>").filter(|_| text.starts_with("<?xml")).map_or(text, |it| it.1);
    let mut call = parse(text)?;
    if call.params.is_empty()
        && let Some(mended) = gather_params(text)
    {
        call = parse(&mended)?;
    }
    Ok((call.name.into_owned(), call.params))
}

fn declared_encoding(body: &[u8]) -> Option<&'static Encoding> {
    let declaration =
        body.trim_ascii_start().strip_prefix(b"<?xml")?.split(|it| *it == b'>').next()?;
    let (_, rest) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Some(Encoding::for_label(rest.split(['"', '\'']).nth(1)?.as_bytes())?.output_encoding())
}

fn parse(text: &str) -> Result<MethodCall<'static>, Failure> {
    // dxr's error is the whole request, secrets included.
    MethodCall::from_xml(text).map_err(|_| {
        Failure::invalid(
            "the body must be an XML-RPC methodCall, with valid base64 and 32-bit ints",
        )
    })
}

/// Perl's Net::OpenDHT writes its `<param>` elements before an empty `<params/>`, not inside it.
fn gather_params(text: &str) -> Option<String> {
    let (before, rest) = text.split_at(text.find("<param>")?);
    let (params, _) = rest.rsplit_once("</param>")?;
    Some(format!("{before}<params>{params}</param></params></methodCall>"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CLEAN: &str = "<methodCall><methodName>m</methodName><params>\
        <param><value><base64>aGVsbG8=</base64></value></param>\
        <param><value><base64></base64></value></param>\
        <param><value><int>60</int></value></param>\
        <param><value><string>SHA</string></value></param>\
        </params></methodCall>";

    #[test]
    fn every_clients_spelling_reads_as_the_clean_one() {
        let clean = [
            Value::Base64(b"hello".into()),
            Value::Base64(Vec::new()),
            Value::Integer(60),
            Value::String("SHA".into()),
        ];
        for spelling in [
            CLEAN.to_owned(),
            format!("<?xml version=\"1.0\" encoding=\"utf8\"?>\n{CLEAN}\n"),
            format!("\u{feff}\r\n\r\n<?xml version='1.0'?>\r\n<!-- hi -->{CLEAN}\r\n\0"),
            CLEAN.replace("><", ">\r\n\t<"),
            CLEAN.replace("int>", "i4>"),
            CLEAN.replace("60", " +60\n"),
            CLEAN.replace("<string>SHA</string>", "SHA"),
            CLEAN.replace("<base64></base64>", "<base64/>"),
            CLEAN.replace("aGVsbG8=", "\naGVs\r\nbG8=\n"),
            CLEAN.replace("<params>", "").replace("</params>", "<params/>"),
            CLEAN.replace("<params>", "").replace("</params>", "<params />"),
        ] {
            let (name, arguments) = method_call(spelling.as_bytes()).expect(&spelling);
            assert_eq!((&*name, &arguments[..]), ("m", &clean[..]), "{spelling}");
        }
    }

    #[test]
    fn a_call_is_read_in_the_encoding_that_it_declares() {
        let in_utf16 = format!("\u{feff}<?xml version='1.0' encoding='UTF-16'?>{CLEAN}");
        let in_utf16 =
            in_utf16.replace("SHA", "café").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let declaring = |label: &str, word: &[u8]| {
            let (before, after) = CLEAN.split_once("SHA").unwrap();
            let start = format!("<?xml version=\"1.0\" encoding = \"{label}\"?>{before}");
            [start.as_bytes(), word, after.as_bytes()].concat()
        };
        for (body, word) in [
            (declaring("ISO-8859-1", b"caf\xe9"), "café"),
            (declaring("koi8-r", b"\xde\xc1\xca"), "чай"),
            (declaring("UTF-16", "café".as_bytes()), "café"),
            (in_utf16, "café"),
        ] {
            assert_eq!(method_call(&body).unwrap().1[3], Value::String(word.into()));
        }
    }

    #[test]
    fn a_call_may_have_no_params_at_all() {
        let call = method_call(b"<methodCall><methodName>ping</methodName></methodCall>");
        assert_eq!(call.unwrap(), ("ping".to_owned(), Vec::new()));
    }

    #[test]
    fn nesting_as_deep_as_a_body_allows_is_refused() {
        let (open, close) = ("<value><array><data>", "</data></array></value>");
        let deep = format!("{}{}", open.repeat(1500), close.repeat(1500));
        let body = CLEAN.replace("<value><int>60</int></value>", &deep);
        assert!(method_call(body.as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(crate::gateway::seeded())]

        #[test]
        fn a_damaged_call_is_never_quoted_back(
            at in 0..CLEAN.len(),
            lost in 0..30_usize,
            noise in prop::collection::vec(any::<u8>(), 0..4),
        ) {
            let mut body = CLEAN.as_bytes().to_vec();
            body.splice(at..body.len().min(at + lost), noise);
            if let Err(failure) = method_call(&body) {
                prop_assert!(!failure.problem.detail.contains("aGVs"));
            }
        }
    }
}
