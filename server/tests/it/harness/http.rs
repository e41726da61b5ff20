//! Calling a node or a proxy over HTTP, and reading what it answers.

use dxr::{Fault, FaultResponse, MethodCall, MethodResponse, Value as Xml};
use reqwest::header::HeaderMap;
use reqwest::{Client, ClientBuilder, Method, RequestBuilder};
use serde_json::{Value, json};

use super::PATIENCE;

/// One caller of one listener. Paths begin with a slash.
#[derive(Clone)]
pub(crate) struct Api {
    http: Client,
    url: String,
}

impl Api {
    /// A caller that keeps its connections open between requests.
    pub(crate) fn at(url: impl Into<String>) -> Self {
        Self::with(client_builder(), url)
    }

    /// A caller of the same listener from an address in 127.0.0.0/8, which makes it another client.
    pub(crate) fn calling_from(&self, address: [u8; 4]) -> Self {
        Self::with(client_builder().local_address(Some(address.into())), self.url())
    }

    /// A caller that connects for each request, so that a restart leaves it no dead connection.
    pub(super) fn unpooled(url: String) -> Self {
        Self::with(client_builder().pool_max_idle_per_host(0), url)
    }

    pub(super) fn with(builder: ClientBuilder, url: impl Into<String>) -> Self {
        Self { http: builder.build().unwrap(), url: url.into() }
    }

    pub(crate) fn url(&self) -> String {
        self.url.clone()
    }

    /// For a request that needs more than the methods below give it. [`Answer::to`] sends it.
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::GET, path)).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Answer {
        Answer::to(self.request(Method::POST, path).json(&body)).await
    }

    pub(crate) async fn put(&self, path: &str, body: Value) -> Answer {
        Answer::to(self.request(Method::PUT, path).json(&body)).await
    }

    /// Puts each value under `key`, in turn.
    pub(crate) async fn fill(&self, key: &str, values: &[&str]) {
        for value in values {
            self.post(&format!("/v1/keys/{key}"), json!({ "value": value })).await.ok();
        }
    }

    /// The text of the values on the first page of `key`, which may be followed by a query.
    pub(crate) async fn values(&self, key: &str) -> Vec<String> {
        self.get(&format!("/v1/keys/{key}")).await.values()
    }

    /// Calls an XML-RPC method.
    pub(crate) async fn call(&self, method: &str, params: Vec<Xml>) -> Result<Xml, Fault> {
        let body = MethodCall { name: method.into(), params }.to_xml().unwrap();
        let answer = Answer::to(self.request(Method::POST, "/").body(body)).await;
        assert_eq!(answer.status, 200, "{}", answer.text);
        xml_result(&answer.text)
    }

    /// The JSON at `path`, if the listener is up and answers 200.
    pub(crate) async fn try_get(&self, path: &str) -> Option<Value> {
        let answer = Answer::if_any(self.request(Method::GET, path)).await?;
        (answer.status == 200).then(|| answer.ok())
    }

    pub(crate) async fn status(&self) -> Option<Value> {
        self.try_get("/v1/status").await
    }

    pub(crate) async fn is_ready(&self) -> bool {
        let answer = Answer::if_any(self.request(Method::GET, "/readyz")).await;
        answer.is_some_and(|answer| answer.status == 200)
    }
}

/// A whole HTTP response.
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Answer {
    pub(crate) async fn to(request: RequestBuilder) -> Self {
        Self::read(request).await.unwrap()
    }

    /// `None` if the listener is down, or goes down before it has answered.
    pub(crate) async fn if_any(request: RequestBuilder) -> Option<Self> {
        Self::read(request).await.ok()
    }

    async fn read(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Self { status, headers, text: response.text().await? })
    }

    /// Empty if there is no such header.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The body, whatever the status.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    /// Asserts that this is a success in JSON.
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        assert_eq!(self.header("content-type"), "application/json");
        self.json()
    }

    /// Asserts that this is a page of a key, and gives the text of its values.
    #[track_caller]
    pub(crate) fn values(&self) -> Vec<String> {
        texts(&self.ok())
    }

    /// Asserts that this is a problem document whose `detail` holds `words`.
    #[track_caller]
    pub(crate) fn refused(&self, status: u16, code: &str, words: &str) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.header("content-type"), "application/problem+json");
        let problem = self.json();
        assert_eq!((&problem["status"], &problem["code"]), (&json!(status), &json!(code)));
        assert!(problem["detail"].as_str().unwrap().contains(words), "no {words:?} in {problem}");
        problem
    }
}

/// The text of the values on a page.
pub(crate) fn texts(page: &Value) -> Vec<String> {
    let entries = page["values"].as_array().unwrap();
    entries.iter().map(|entry| entry["value"].as_str().unwrap().to_owned()).collect()
}

pub(crate) fn xml_result(document: &str) -> Result<Xml, Fault> {
    let result = MethodResponse::from_xml(document).map(|response| response.value);
    result.map_err(|_| FaultResponse::from_xml(document).unwrap().fault)
}

/// For a client that uses no proxy and does not wait for ever.
pub(super) fn client_builder() -> ClientBuilder {
    // Fails only if it has been done already.
    #[allow(deprecated, reason = "it is the provider that the server uses")]
    rustls::crypto::ring::default_provider().install_default().ok();
    // No test needs the system's certificates, and loading them is slow.
    Client::builder().tls_certs_only([]).no_proxy().timeout(PATIENCE)
}
