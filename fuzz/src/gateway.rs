//! Whole requests, through the real router: headers, paths, queries, JSON, XML-RPC and Sun RPC.

use std::cell::RefCell;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{Method, header};
use keyquay::fuzzing::Subject;
use tokio::runtime::Runtime;

use crate::lone_node;

const TOKENS: &[u8] = b"fuzzer 0123456789abcdef";

/// A gateway is slow to build, and a get is more telling after a put, so each serves many inputs.
const INPUTS_PER_GATEWAY: u32 = 5000;

const LAST_FRAGMENT: u32 = 1 << 31;

pub fn http(input: &[u8]) {
    let Some(request) = request(input) else { return };
    let has_body = request.method() != Method::HEAD;
    with_gateway(async |gateway| {
        let (head, body) = gateway.http(request).await.into_parts();
        assert!(!head.status.is_server_error(), "a healthy node said {}", head.status);
        let content_type = head.headers.get(header::CONTENT_TYPE).filter(|_| has_body);
        let body = to_bytes(body, usize::MAX);
        match content_type.map(|value| value.to_str().unwrap()) {
            Some("application/json" | "application/problem+json") => {
                serde_json::from_slice::<serde_json::Value>(&body.await.unwrap()).unwrap();
            }
            Some("text/xml") => {
                let body = body.await.unwrap();
                let xml = str::from_utf8(&body).unwrap();
                let is_fault = dxr::FaultResponse::from_xml(xml).is_ok();
                assert!(is_fault || dxr::MethodResponse::from_xml(xml).is_ok(), "{xml}");
            }
            _ => {}
        }
    });
}

/// The body is whatever follows the head, so that a mutation need not mend a `Content-Length`.
fn request(input: &[u8]) -> Option<Request> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(input).ok()? else { return None };
    let request = Request::builder().method(head.method?).uri(head.path?);
    let request = head.headers.iter().fold(request, |to, line| to.header(line.name, line.value));
    request.body(Body::from(input[length..].to_vec())).ok()
}

/// Whatever comes back must be whole records.
pub fn sunrpc(input: &[u8]) {
    with_gateway(async |gateway| {
        let output = gateway.sunrpc(input).await;
        let mut rest = &output[..];
        while !rest.is_empty() {
            let (mark, after) = rest.split_first_chunk().unwrap();
            let length = u32::from_be_bytes(*mark).checked_sub(LAST_FRAGMENT).unwrap();
            assert_eq!(length % 4, 0, "XDR comes in words");
            rest = &after[length as usize..];
        }
    });
}

pub fn with_gateway(test: impl AsyncFnOnce(&Subject)) {
    thread_local! {
        static CURRENT: RefCell<Option<(Subject, Runtime, u32)>> = const { RefCell::new(None) };
    }
    CURRENT.with_borrow_mut(|current| {
        current.take_if(|(.., inputs)| *inputs == INPUTS_PER_GATEWAY);
        let (gateway, runtime, inputs) = current.get_or_insert_with(|| {
            let runtime = lone_node::runtime();
            (runtime.block_on(async { Subject::new(lone_node::open(), TOKENS) }), runtime, 0)
        });
        *inputs += 1;
        runtime.block_on(test(gateway));
    });
}
