//! A route: its handler, and all that the OpenAPI document says of it.
//!
//! The schemas of the body and the reply come from the handler's own types, and a query parameter
//! is accepted only if it is listed here, so the document cannot drift from the code.

use axum::http::Method;
use axum::response::Response;
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use keyquay_protocol::ErrorCode;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use super::body;
use super::call::Call;
use super::openapi::Shape;
use super::query::{CONSISTENCY, Parameter};
use super::reply::Reply;
use crate::gateway::failure::Failure;
use crate::gateway::session::Cost;

type Handler = dyn Fn(Call, &[u8]) -> BoxFuture<'static, Result<Response, Failure>> + Send + Sync;

/// Fields of a body of which no more than one may be given.
pub(super) struct Choice {
    pub(super) fields: &'static [&'static str],
    pub(super) is_optional: bool,
}

pub(crate) struct Route {
    pub(super) method: Method,
    /// In axum's spelling, where `{*key}` is the whole rest of the path.
    pub(super) path: &'static str,
    /// Its name in the document, the metrics and the access log.
    pub(super) operation: &'static str,
    pub(super) summary: &'static str,
    pub(super) parameters: Vec<&'static Parameter>,
    pub(super) body: Option<Shape>,
    pub(super) is_body_optional: bool,
    pub(super) choices: Vec<Choice>,
    pub(super) content_type: &'static str,
    pub(super) reply: Shape,
    /// What it can fail with, beyond what any route can.
    pub(super) errors: Vec<ErrorCode>,
    pub(super) cost: Cost,
    pub(super) keeps_order: bool,
    handler: Box<Handler>,
}

impl Route {
    pub(crate) fn get<R, F>(path: &'static str, handler: fn(Call) -> F) -> Self
    where
        R: Reply,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let handler =
            move |call, _: &[u8]| handler(call).map(|reply| Ok(reply?.into_response())).boxed();
        Self::new::<R>(Method::GET, path, Box::new(handler))
    }

    /// A route whose handler also takes the request's body.
    pub(crate) fn with_body<B, R, F>(
        method: Method,
        path: &'static str,
        handler: fn(Call, B) -> F,
    ) -> Self
    where
        B: DeserializeOwned + ToSchema + Send + 'static,
        R: Reply,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let handler = move |call, body: &[u8]| {
            let request = body::parse(body);
            async move { Ok(handler(call, request?).await?.into_response()) }.boxed()
        };
        let route = Self::new::<R>(method, path, Box::new(handler));
        Self { body: Some(Shape::of::<B>()), ..route }.failing(&[ErrorCode::TooLarge])
    }

    fn new<R: Reply>(method: Method, path: &'static str, handler: Box<Handler>) -> Self {
        Self {
            method,
            path,
            operation: path,
            summary: "",
            parameters: Vec::new(),
            body: None,
            is_body_optional: false,
            choices: Vec::new(),
            content_type: R::CONTENT_TYPE,
            reply: R::shape(),
            errors: Vec::new(),
            cost: Cost::SMALL,
            keeps_order: false,
            handler,
        }
    }

    pub(crate) fn named(self, operation: &'static str, summary: &'static str) -> Self {
        Self { operation, summary, ..self }
    }

    pub(crate) fn taking(mut self, parameters: &[&'static Parameter]) -> Self {
        self.parameters.extend(parameters);
        self
    }

    pub(crate) fn needing_one_of(mut self, fields: &'static [&'static str]) -> Self {
        self.choices.push(Choice { fields, is_optional: false });
        self
    }

    pub(crate) fn allowing_one_of(mut self, fields: &'static [&'static str]) -> Self {
        self.choices.push(Choice { fields, is_optional: true });
        self
    }

    /// Marks a route for which no body is the same as `{}`.
    pub(super) fn body_optional(self) -> Self {
        Self { is_body_optional: true, ..self }
    }

    pub(crate) fn failing(mut self, errors: &[ErrorCode]) -> Self {
        self.errors.extend(errors);
        self
    }

    /// Marks a route that asks a key's replicas.
    pub(crate) fn reading(self) -> Self {
        self.taking(&[&CONSISTENCY]).failing(&[ErrorCode::Blocked, ErrorCode::Unavailable])
    }

    /// Marks a route that changes what they hold.
    pub(crate) fn writing(self) -> Self {
        self.reading().failing(&[ErrorCode::OverCapacity, ErrorCode::OutcomeUnknown])
    }

    pub(super) fn costing(self, cost: Cost) -> Self {
        Self { cost, ..self }
    }

    /// Marks a route whose calls on one socket take effect in the order in which they were sent.
    pub(super) fn in_order(self) -> Self {
        Self { keeps_order: true, ..self }
    }

    /// Whatever answers `GET` answers `HEAD` too.
    pub(super) fn methods(&self) -> impl Iterator<Item = Method> {
        [self.method.clone()]
            .into_iter()
            .chain((self.method == Method::GET).then_some(Method::HEAD))
    }

    /// The path as people and OpenAPI write it.
    pub(super) fn template(&self) -> String {
        self.path.replace('*', "")
    }

    pub(super) fn run(
        &self,
        call: Call,
        body: &[u8],
    ) -> BoxFuture<'static, Result<Response, Failure>> {
        let is_left_out = self.is_body_optional && body.trim_ascii().is_empty();
        (self.handler)(call, if is_left_out { b"{}" } else { body })
    }
}
