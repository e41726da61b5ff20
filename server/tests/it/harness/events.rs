//! The reading end of a watch. It never reconnects, so a stream that breaks fails the test.

use reqwest::{Method, Response};
use serde_json::Value;

use super::Api;

pub(crate) struct Events {
    pub(crate) response: Response,
    unread: String,
}

impl From<Response> for Events {
    fn from(response: Response) -> Self {
        Self { response: response.error_for_status().unwrap(), unread: String::new() }
    }
}

impl Events {
    pub(crate) async fn of(gateway: &Api, key: &str) -> Self {
        Self::at(gateway, &format!("/v1/watch/{key}")).await
    }

    pub(crate) async fn at(gateway: &Api, path: &str) -> Self {
        gateway.request(Method::GET, path).send().await.unwrap().into()
    }

    /// The next event's name, and its data's `value` or `address`, or an error's `code`.
    pub(crate) async fn next(&mut self) -> String {
        let (name, data) = self.next_whole().await;
        let value = data["value"].as_str().or(data["address"].as_str()).or(data["code"].as_str());
        value.map_or(name.clone(), |value| format!("{name} {value}"))
    }

    /// The next event's name and data.
    pub(crate) async fn next_whole(&mut self) -> (String, Value) {
        loop {
            if let Some(event) = self.block().await.strip_prefix("event: ") {
                let (name, data) = event.split_once("\ndata: ").unwrap();
                return (name.into(), serde_json::from_str(data.lines().next().unwrap()).unwrap());
            }
        }
    }

    /// Waits for the node to hang up.
    pub(crate) async fn cut_off(self) {
        assert!(!self.response.text().await.unwrap_err().is_timeout(), "the stream went on");
    }

    /// Waits for a heartbeat, which must come before any event.
    pub(crate) async fn heartbeat(&mut self) {
        let block = self.block().await;
        assert!(block.starts_with(':'), "{block}");
    }

    async fn block(&mut self) -> String {
        loop {
            if let Some(end) = self.unread.find("\n\n") {
                return self.unread.drain(..end + 2).collect();
            }
            let chunk = self.response.chunk().await.unwrap().expect("the stream ended");
            self.unread.push_str(str::from_utf8(&chunk).unwrap());
        }
    }
}
