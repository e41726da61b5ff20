//! The servers that other projects' clients expect: which path is whose, and which are turned off.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::Method;
use axum::response::{IntoResponse as _, Response};
use clap::ValueEnum;
use keyquay_protocol::ErrorCode;

use super::failure::Failure;
use super::json::{preflight, public};
use super::session::{Cost, Operation, Session};
use super::{Gateway, peerjs, pkarr, y_webrtc};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Library {
    Peerjs,
    YWebrtc,
    Pkarr,
}

impl Library {
    /// The first segment of its paths, and its name in `--disable`, the metrics and the log.
    fn name(self) -> &'static str {
        match self {
            Self::Peerjs => "peerjs",
            Self::YWebrtc => "y-webrtc",
            Self::Pkarr => "pkarr",
        }
    }

    /// The library that `path` belongs to, and the rest of the path.
    pub(super) fn at(path: &str) -> Option<(Self, &str)> {
        let path = path.trim_matches('/');
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        let library = Self::value_variants().iter().find(|library| library.name() == first)?;
        Some((*library, rest))
    }

    /// Answers a request for one of its paths. They may hold a token, so none is logged here.
    pub(super) async fn answer(self, gateway: Arc<Gateway>, request: Request) -> Response {
        let (mut head, body) = request.into_parts();
        let uri = head.uri.clone();
        let rest = Self::at(uri.path()).map_or("", |(_, rest)| rest);
        let protocol = self.name();
        public(if head.method == Method::OPTIONS {
            let operation = Operation { protocol, name: "preflight", cost: Cost::Free };
            let session = Session::over_http(gateway, &mut head);
            session.call(operation, "", async { Ok(preflight()) }).await.into_response()
        } else if gateway.disabled.contains(&self) {
            let detail = format!("this service's operator has turned {protocol} off");
            let session = Session::over_http(gateway, &mut head);
            session
                .refuse(protocol, Failure::new(ErrorCode::NotFound, detail))
                .await
                .into_response()
        } else {
            match self {
                Self::Peerjs => peerjs::answer(gateway, rest, head).await,
                Self::YWebrtc => y_webrtc::answer(gateway, head).await,
                Self::Pkarr => pkarr::answer(gateway, rest, head, body).await,
            }
        })
    }
}
