//! A method's signature, and a call whose arguments have been checked against it.

use axum::http::HeaderValue;
use dxr::Value;
use futures_util::future::BoxFuture;
use keyquay_protocol::{Digest, Invalid, Key};

use super::reply::Reply;
use crate::gateway::classic::{self, Classic};
use crate::gateway::failure::Failure;

/// The free text with which a caller names itself.
pub(super) const APPLICATION: Parameter = Parameter("application", Type::String);

pub(super) struct Method {
    pub(super) name: &'static str,
    /// Its name in the metrics and the access log, which the other protocols share.
    pub(super) operation: &'static str,
    pub(super) parameters: &'static [Parameter],
    pub(super) returns: Returns,
    pub(super) help: &'static str,
    pub(super) run: for<'a> fn(&'a Call<'a>) -> BoxFuture<'a, Result<Reply, Failure>>,
}

/// A parameter's name, for messages, and its type.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Parameter(pub(super) &'static str, pub(super) Type);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    Base64,
    Int,
    String,
    Array,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Returns {
    /// The status of a write, which also stands for the failures that may pass.
    Status,
    Value(Type),
}

impl Type {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Base64 => "base64",
            Self::Int => "int",
            Self::String => "string",
            Self::Array => "array",
        }
    }
}

impl Method {
    /// Such as `put(base64 key, base64 value, int ttl, string application)`.
    pub(super) fn usage(&self) -> String {
        let spell = |Parameter(name, kind): &Parameter| format!("{} {name}", kind.name());
        let parameters: Vec<_> = self.parameters.iter().map(spell).collect();
        format!("{}({})", self.name, parameters.join(", "))
    }
}

pub(super) struct Call<'a> {
    pub(super) user_agent: Option<&'a HeaderValue>,
    pub(super) classic: Classic<'a>,
    pub(super) method: &'static Method,
    pub(super) arguments: &'a [Value],
}

impl Call<'_> {
    /// Checks the number of arguments, and the one that no method reads.
    pub(super) fn check(&self) -> Result<(), Failure> {
        let (given, wanted) = (self.arguments.len(), self.method.parameters.len());
        if given != wanted {
            let usage = self.method.usage();
            return Err(Failure::invalid(format!(
                "{usage} takes {wanted} parameters, not {given}"
            )));
        }
        match self.argument(APPLICATION) {
            None | Some(Value::String(_)) => Ok(()),
            Some(_) => Err(mistyped(APPLICATION, "a string").into()),
        }
    }

    /// Whatever the caller wrote, in whatever encoding.
    pub(super) fn application(&self) -> &str {
        // With an argument too few or too many, this place may hold a secret.
        let complete = self.arguments.len() == self.method.parameters.len();
        match self.argument(APPLICATION) {
            Some(Value::String(application)) if complete => application,
            _ => "",
        }
    }

    pub(super) fn bytes(&self, parameter: Parameter) -> Result<&[u8], Invalid> {
        match self.argument(parameter) {
            Some(Value::Base64(bytes)) => Ok(bytes),
            // Languages that guess types cannot tell no bytes from no text.
            Some(Value::String(text)) if text.trim().is_empty() => Ok(&[]),
            _ => Err(mistyped(parameter, "base64")),
        }
    }

    pub(super) fn int(&self, parameter: Parameter) -> Result<i64, Invalid> {
        match self.argument(parameter) {
            Some(&Value::Integer(int)) => Ok(int.into()),
            Some(&Value::Long(int)) => Ok(int),
            _ => Err(mistyped(parameter, "an int")),
        }
    }

    /// Refuses text that was not UTF-8, since what it said has been lost.
    pub(super) fn text(&self, parameter: Parameter) -> Result<&str, Invalid> {
        match self.argument(parameter) {
            Some(Value::String(text)) if !text.contains(char::REPLACEMENT_CHARACTER) => Ok(text),
            _ => Err(mistyped(parameter, "a string in UTF-8")),
        }
    }

    pub(super) fn array(&self, parameter: Parameter) -> Result<&[Value], Invalid> {
        match self.argument(parameter) {
            Some(Value::Array(values)) => Ok(values),
            _ => Err(mistyped(parameter, "an array")),
        }
    }

    pub(super) fn key(&self, parameter: Parameter) -> Result<Key, Invalid> {
        classic::key(parameter.0, self.bytes(parameter)?)
    }

    pub(super) fn digest(&self, parameter: Parameter) -> Result<Digest, Invalid> {
        classic::digest(parameter.0, self.bytes(parameter)?)
    }

    fn argument(&self, parameter: Parameter) -> Option<&Value> {
        self.arguments.get(self.method.parameters.iter().position(|p| *p == parameter)?)
    }
}

fn mistyped(Parameter(field, _): Parameter, expected: &'static str) -> Invalid {
    Invalid::Malformed { field, expected }
}
