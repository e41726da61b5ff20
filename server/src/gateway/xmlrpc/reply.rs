//! Writes replies in the one spelling that every old client can read.
//!
//! Several match text instead of parsing XML, so there is a declaration, no whitespace between
//! elements, `<int>` for `<i4>`, no self-closing tag, and base64 in lines that each end with LF.

use std::fmt::{self, Write as _};

use base64::prelude::{BASE64_STANDARD, Engine as _};

use crate::gateway::classic::Status;
use crate::gateway::failure::Failure;

/// What 76 characters of base64 hold.
const BASE64_LINE_BYTES: usize = 57;

/// Room for a page that holds one ordinary value.
const USUAL_REPLY_BYTES: usize = 1024;

/// The result of a call, or a part of one.
pub(super) enum Reply {
    Int(i32),
    Text(String),
    Bytes(Vec<u8>),
    Array(Vec<Reply>),
    /// Its code is the HTTP status that the JSON API would give, and so never zero.
    Fault(Failure),
}

impl Reply {
    pub(super) fn bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bytes(bytes.as_ref().to_vec())
    }

    pub(super) fn to_document(&self) -> String {
        let (open, close) = match self {
            Self::Fault(_) => ("<fault>", "</fault>"),
            _ => ("<params><param>", "</param></params>"),
        };
        let mut xml = String::with_capacity(USUAL_REPLY_BYTES);
        xml.extend([r#"<?xml version="1.0"?><methodResponse>"#, open]);
        self.write(&mut xml).expect("a String takes any text");
        xml.extend([close, "</methodResponse>"]);
        xml
    }

    fn write(&self, xml: &mut String) -> fmt::Result {
        xml.push_str("<value>");
        match self {
            Self::Int(int) => write!(xml, "<int>{int}</int>")?,
            Self::Text(text) => write_string(xml, text),
            Self::Bytes(bytes) => write_base64(xml, bytes),
            Self::Array(values) => {
                xml.push_str("<array><data>");
                values.iter().try_for_each(|value| value.write(xml))?;
                xml.push_str("</data></array>");
            }
            Self::Fault(Failure { problem, .. }) => {
                xml.push_str("<struct><member><name>faultCode</name>");
                Self::Int(problem.status.into()).write(xml)?;
                xml.push_str("</member><member><name>faultString</name>");
                Self::from(&*problem.detail).write(xml)?;
                xml.push_str("</member></struct>");
            }
        }
        xml.push_str("</value>");
        Ok(())
    }
}

fn write_base64(xml: &mut String, bytes: &[u8]) {
    xml.push_str("<base64>");
    for line in bytes.chunks(BASE64_LINE_BYTES) {
        BASE64_STANDARD.encode_string(line, xml);
        xml.push('\n');
    }
    xml.push_str("</base64>");
}

fn write_string(xml: &mut String, text: &str) {
    xml.push_str("<string>");
    for character in text.chars() {
        match character {
            '&' => xml.push_str("&amp;"),
            '<' => xml.push_str("&lt;"),
            '>' => xml.push_str("&gt;"),
            '\r' => xml.push_str("&#13;"),
            '\t' | '\n' => xml.push(character),
            // XML has no way to write these, not even as references.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => xml.push(char::REPLACEMENT_CHARACTER),
            _ => xml.push(character),
        }
    }
    xml.push_str("</string>");
}

impl From<&str> for Reply {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        Self::Int(status as i32)
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        Self::Fault(failure)
    }
}

#[cfg(test)]
mod tests {
    use dxr::{MethodResponse, Value};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_page_is_spelled_as_text_matching_clients_expect() {
        let page = Reply::Array(vec![Reply::Array(vec![Reply::bytes([0; 58])]), Reply::bytes([])]);
        assert_eq!(
            page.to_document(),
            format!(
                "<?xml version=\"1.0\"?><methodResponse><params><param><value><array><data>\
                 <value><array><data><value><base64>{}\nAA==\n</base64></value></data></array>\
                 </value><value><base64></base64></value></data></array></value></param></params>\
                 </methodResponse>",
                "A".repeat(76),
            ),
        );
    }

    #[test]
    fn characters_that_xml_cannot_hold_are_replaced() {
        let document = Reply::from("a\0\u{1b}\r").to_document();
        assert!(document.contains("<string>a\u{fffd}\u{fffd}&#13;</string>"), "{document}");
    }

    proptest! {
        #![proptest_config(crate::gateway::seeded())]

        #[test]
        fn a_parser_reads_back_what_was_written(bytes: Vec<u8>, text in "x[ -~é\r\n]*x", int: i32) {
            let reply = Reply::Array(vec![Reply::bytes(&bytes), (*text).into(), Reply::Int(int)]);
            let read = MethodResponse::from_xml(&reply.to_document()).unwrap().value;
            let written = vec![Value::Base64(bytes), Value::String(text), Value::Integer(int)];
            prop_assert_eq!(read, Value::Array(written));
        }
    }
}
