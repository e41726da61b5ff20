//! The OpenAPI document, derived from the table of routes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use axum::http::Method;
use axum::response::{IntoResponse, Response};
use keyquay_protocol::{ContentHash, ErrorCode, Problem, PublicKey};
use utoipa::openapi::path::{OperationBuilder, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{
    AllOfBuilder, ComponentsBuilder, Content, Header, HttpMethod, InfoBuilder, ObjectBuilder,
    OneOfBuilder, OpenApi, Paths, Ref, RefOr, Required, ResponseBuilder, Schema,
    SecurityRequirement, Type,
};
use utoipa::{PartialSchema as _, ToSchema};

use super::ROUTES;
use super::query::{Form, Parameter};
use super::reply::{self, PROBLEM_CONTENT_TYPE, Reply};
use super::route::{Choice, Route};
use crate::gateway::http::ACCESS_TOKEN;
use crate::gateway::session::Cost;

const BEARER: &str = "bearer";

/// The schema of a body, with the named schemas that it refers to.
pub(crate) struct Shape {
    schema: RefOr<Schema>,
    named: Vec<(String, RefOr<Schema>)>,
}

impl Shape {
    pub(super) fn of<T: ToSchema>() -> Self {
        let mut named = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut named);
        Self { schema: Ref::from_schema_name(T::name()).into(), named }
    }

    /// A stream of events, by their names and the shapes of their data. Any may end in an `error`.
    pub(super) fn events(kinds: Vec<(&'static str, Self)>) -> Self {
        let mut named = Vec::new();
        let mut any = OneOfBuilder::new().description(Some("An event, whose `data` is JSON."));
        for (name, data) in kinds.into_iter().chain([("error", Self::of::<Problem>())]) {
            let event = typed(Type::Object)
                .property("event", typed(Type::String).enum_values(Some([name])))
                .property("data", data.schema);
            any = any.item(event.required("event").required("data"));
            named.extend(data.named);
        }
        Self { schema: Schema::OneOf(any.build()).into(), named }
    }

    pub(super) fn text() -> Self {
        Self { schema: typed(Type::String).into(), named: Vec::new() }
    }
}

/// The document, as a reply.
pub(super) struct Document;

impl Reply for Document {
    const CONTENT_TYPE: &'static str = "application/json";

    fn shape() -> Shape {
        Shape { schema: typed(Type::Object).into(), named: Vec::new() }
    }
}

impl IntoResponse for Document {
    fn into_response(self) -> Response {
        static DOCUMENT: LazyLock<OpenApi> = LazyLock::new(|| document(&ROUTES));
        reply::json(Self::CONTENT_TYPE, &*DOCUMENT)
    }
}

fn document(routes: &[Route]) -> OpenApi {
    let problem = Shape::of::<Problem>();
    let mut paths = Paths::new();
    for route in routes {
        let method = match route.method {
            Method::POST => HttpMethod::Post,
            Method::PUT => HttpMethod::Put,
            _ => HttpMethod::Get,
        };
        paths.add_path_operation(route.template(), vec![method], operation(route, &problem));
    }

    let shapes = routes.iter().flat_map(|route| route.body.iter().chain([&route.reply]));
    let in_query = ApiKey::Query(ApiKeyValue::new(ACCESS_TOKEN));
    let components = ComponentsBuilder::new()
        .schemas_from_iter(shapes.chain([&problem]).flat_map(|shape| shape.named.clone()))
        .security_scheme(BEARER, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)))
        .security_scheme(ACCESS_TOKEN, SecurityScheme::ApiKey(in_query));
    let info = InfoBuilder::new()
        .title("Keyquay")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(env!("CARGO_PKG_DESCRIPTION")));
    let mut document = OpenApi::new(info.build(), paths);
    document.components = Some(components.build());
    document
}

fn operation(route: &Route, problem: &Shape) -> OperationBuilder {
    let segments = route.path.split('/').filter(|segment| segment.starts_with('{'));
    let parameters = segments.map(path_parameter).chain(route.parameters.iter().map(|p| query(p)));
    let content = Content::new(Some(route.reply.schema.clone()));
    let success = ResponseBuilder::new().description("Done").content(route.content_type, content);
    let mut operation = OperationBuilder::new()
        .operation_id(Some(route.operation))
        .summary(Some(route.summary))
        .parameters(Some(parameters))
        .request_body(route.body.as_ref().map(|body| request_body(body, route).build()))
        .response("200", success);
    for (status, codes) in errors_by_status(route) {
        operation = operation.response(status.to_string(), failure(status, codes, problem));
    }
    if route.cost == Cost::Free {
        return operation;
    }
    // The empty requirement says that a token is optional, as it is on a public service.
    let by = |scheme| SecurityRequirement::new(scheme, [""; 0]);
    operation.securities(Some([SecurityRequirement::default(), by(BEARER), by(ACCESS_TOKEN)]))
}

fn errors_by_status(route: &Route) -> BTreeMap<u16, BTreeSet<&'static str>> {
    let mut errors = route.errors.clone();
    errors.push(ErrorCode::InvalidRequest);
    if route.cost != Cost::Free {
        errors.extend([ErrorCode::Unauthorized, ErrorCode::Banned, ErrorCode::RateLimited]);
    }
    // A segment that is empty, or that holds a slash, can make it another path.
    if route.path.contains('{') {
        errors.push(ErrorCode::NotFound);
    }
    let mut by_status = BTreeMap::<_, BTreeSet<_>>::new();
    for error in errors {
        by_status.entry(error.status()).or_default().insert(error.as_str());
    }
    by_status
}

fn failure(status: u16, codes: BTreeSet<&str>, problem: &Shape) -> ResponseBuilder {
    let response = ResponseBuilder::new()
        .description(format!("`{}`", Vec::from_iter(codes).join("` or `")))
        .content(PROBLEM_CONTENT_TYPE, Content::new(Some(problem.schema.clone())));
    match status {
        429 | 503 => response.header("Retry-After", Header::new(typed(Type::Integer))),
        _ => response,
    }
}

fn request_body(body: &Shape, route: &Route) -> RequestBodyBuilder {
    let fields = AllOfBuilder::new().item(body.schema.clone());
    let schema = route.choices.iter().fold(fields, |all, choice| all.item(one_of(choice)));
    RequestBodyBuilder::new()
        .required(Some(if route.is_body_optional { Required::False } else { Required::True }))
        .content("application/json", Content::new(Some(schema)))
}

fn one_of(Choice { fields, is_optional }: &Choice) -> OneOfBuilder {
    let (mut cases, mut none) = (OneOfBuilder::new(), ObjectBuilder::new());
    for &field in *fields {
        let given = ObjectBuilder::new().required(field).property(field, typed(Type::String));
        cases = cases.item(given);
        none = none.property(field, typed(Type::Null));
    }
    if *is_optional { cases.item(none) } else { cases }
}

fn path_parameter(segment: &str) -> ParameterBuilder {
    let name = segment.trim_matches(['{', '*', '}']);
    let text = typed(Type::String).min_length(Some(1)).into();
    let (meaning, schema) = match name {
        "key" => ("40 hex digits, or any other text, slashes included, to be hashed.", text),
        "hash" => ("The SHA-256 of the value.", ContentHash::schema()),
        "public_key" => ("The signer's Ed25519 public key.", PublicKey::schema()),
        "owner" => ("The Ed25519 public key of the group's owner.", PublicKey::schema()),
        _ => ("One segment of the path.", text),
    };
    parameter(name, meaning, schema).parameter_in(ParameterIn::Path).required(Required::True)
}

fn query(Parameter { name, meaning, form }: &Parameter) -> ParameterBuilder {
    let schema = match *form {
        Form::Number { least, most } => {
            typed(Type::Integer).minimum(Some(least)).maximum(Some(most))
        }
        Form::Time { most } => typed(Type::Number).minimum(Some(0)).maximum(Some(most.as_secs())),
        Form::Word(words) => typed(Type::String).enum_values(Some(words.iter().copied())),
        Form::Text => typed(Type::String),
        Form::Hex { bytes } => {
            typed(Type::String).pattern(Some(format!("^([0-9a-fA-F]{{{}}})?$", 2 * bytes)))
        }
    };
    parameter(name, meaning, schema.into()).parameter_in(ParameterIn::Query)
}

fn parameter(name: &str, meaning: &str, schema: RefOr<Schema>) -> ParameterBuilder {
    ParameterBuilder::new().name(name).description(Some(meaning)).schema(Some(schema))
}

fn typed(kind: Type) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(kind)
}
