//! Replies: their content types, problem documents, and the headers that all of them carry.

use std::marker::PhantomData;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::openapi::Shape;
use crate::gateway::failure::Failure;

pub(super) const PROBLEM_CONTENT_TYPE: &str = "application/problem+json";

/// Room for a page that holds one ordinary value, so that writing it needs no second allocation.
const USUAL_REPLY_BYTES: usize = 1024;

/// What a handler may return: something that can be both sent and documented.
pub(crate) trait Reply: IntoResponse {
    const CONTENT_TYPE: &'static str;

    fn shape() -> Shape {
        Shape::text()
    }
}

/// A reply in JSON.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: Serialize + ToSchema> Reply for Json<T> {
    const CONTENT_TYPE: &'static str = "application/json";

    fn shape() -> Shape {
        Shape::of::<T>()
    }
}

impl<T: Serialize + ToSchema> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        json(Self::CONTENT_TYPE, &self.0)
    }
}

/// The same, written out already.
pub(crate) struct Written<T>(Response, PhantomData<fn() -> T>);

impl<T: Serialize + ToSchema> From<Json<T>> for Written<T> {
    fn from(json: Json<T>) -> Self {
        Self(json.into_response(), PhantomData)
    }
}

impl<T> Written<T> {
    /// `json` must be the spelling of a `T`.
    pub(super) fn from_text(json: String) -> Self {
        Self(([(header::CONTENT_TYPE, "application/json")], json).into_response(), PhantomData)
    }
}

impl<T: Serialize + ToSchema> Reply for Written<T> {
    const CONTENT_TYPE: &'static str = Json::<T>::CONTENT_TYPE;

    fn shape() -> Shape {
        Json::<T>::shape()
    }
}

impl<T> IntoResponse for Written<T> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Reply for String {
    const CONTENT_TYPE: &'static str = "text/plain";
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = json(PROBLEM_CONTENT_TYPE, &self.problem);
        *response.status_mut() = self.status();
        let headers = response.headers_mut();
        if let Some(seconds) = self.retry_after_secs() {
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        if self.status() == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// A reply in JSON that is not part of the documented API.
pub(crate) fn json_response(value: &impl Serialize) -> Response {
    json("application/json", value)
}

pub(super) fn json(content_type: &'static str, value: &impl Serialize) -> Response {
    let mut text = Vec::with_capacity(USUAL_REPLY_BYTES);
    serde_json::to_writer(&mut text, value).expect("replies have only text as keys");
    // So that a shell's prompt starts on a line of its own.
    text.push(b'\n');
    let mut response = Response::new(Body::from(text));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Lets any page read a reply, and no cache keep it.
pub(crate) fn public(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, const { HeaderValue::from_static("*") });
    let exposed = const { HeaderValue::from_static("Retry-After") };
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    headers.insert(header::CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
    response
}

pub(crate) fn preflight() -> Response {
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT"),
        // The wildcard does not cover Authorization.
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "Authorization, Content-Type, *"),
        (header::ACCESS_CONTROL_MAX_AGE, "86400"),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}
