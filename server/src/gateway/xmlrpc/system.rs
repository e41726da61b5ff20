//! The `system.*` methods: introspection, and many calls in one request.

use dxr::Value;
use keyquay_protocol::ErrorCode;

use super::call::{Call, Method, Parameter, Returns, Type};
use super::methods;
use super::reply::Reply;
use crate::gateway::failure::Failure;

const MULTICALL: &str = "system.multicall";
const MAX_CALLS: usize = 100;

/// What the largest result takes, which is a page of `get_details`.
const MAX_RESULT_BYTES: usize = 8 << 10;

const NAME: Parameter = Parameter("method_name", Type::String);
const CALLS: Parameter = Parameter("calls", Type::Array);

pub(super) static METHODS: &[Method] = &[
    Method {
        name: "system.listMethods",
        operation: "system",
        parameters: &[],
        returns: Returns::Value(Type::Array),
        help: "Returns the name of every method.",
        run: |_| Box::pin(list_methods()),
    },
    Method {
        name: "system.methodSignature",
        operation: "system",
        parameters: &[NAME],
        returns: Returns::Value(Type::Array),
        help: "Returns [[type of the result, type of each parameter...]].",
        run: |call| Box::pin(signature(call)),
    },
    Method {
        name: "system.methodHelp",
        operation: "system",
        parameters: &[NAME],
        returns: Returns::Value(Type::String),
        help: "Says what a method takes and does.",
        run: |call| Box::pin(help(call)),
    },
    Method {
        name: MULTICALL,
        operation: "multicall",
        parameters: &[CALLS],
        returns: Returns::Value(Type::Array),
        help: "Makes each call in turn, and returns [result] or a fault for each.",
        run: |call| Box::pin(multicall(call)),
    },
];

async fn list_methods() -> Result<Reply, Failure> {
    Ok(Reply::Array(methods::all().map(|method| method.name.into()).collect()))
}

async fn signature(call: &Call<'_>) -> Result<Reply, Failure> {
    let method = methods::named(call.text(NAME)?)?;
    let result = match method.returns {
        Returns::Status => Type::Int,
        Returns::Value(result) => result,
    };
    let types = [result].into_iter().chain(method.parameters.iter().map(|parameter| parameter.1));
    Ok(Reply::Array(vec![Reply::Array(types.map(|kind| kind.name().into()).collect())]))
}

async fn help(call: &Call<'_>) -> Result<Reply, Failure> {
    let method = methods::named(call.text(NAME)?)?;
    let statuses = match method.returns {
        Returns::Status => " Returns 0 (done), 1 (over capacity) or 2 (try again).",
        Returns::Value(_) => "",
    };
    Ok(Reply::Text(format!("{}: {}{statuses}", method.usage(), method.help)))
}

async fn multicall(call: &Call<'_>) -> Result<Reply, Failure> {
    let calls = call.array(CALLS)?;
    if calls.len() > MAX_CALLS {
        let detail = format!("calls holds {} calls; the limit is {MAX_CALLS}", calls.len());
        return Err(Failure::new(ErrorCode::TooLarge, detail));
    }
    let session = call.classic.session;
    session.hold(calls.len() * MAX_RESULT_BYTES)?;
    let mut replies = Vec::with_capacity(calls.len());
    for inner in calls {
        let reply = match unpack(inner) {
            Ok((name, arguments)) => super::call(session, call.user_agent, name, arguments).await,
            Err(failure) => session.refuse(super::PROTOCOL, failure).await.into(),
        };
        replies.push(match reply {
            Reply::Fault(_) => reply,
            result => Reply::Array(vec![result]),
        });
    }
    Ok(Reply::Array(replies))
}

fn unpack(call: &Value) -> Result<(&str, &[Value]), Failure> {
    let malformed = || Failure::invalid("each call must be a struct of methodName and params");
    let Value::Struct(members) = call else { return Err(malformed()) };
    let (Some(Value::String(name)), Some(Value::Array(arguments))) =
        (members.get("methodName"), members.get("params"))
    else {
        return Err(malformed());
    };
    if methods::named(name).is_ok_and(|method| method.name == MULTICALL) {
        return Err(Failure::invalid("system.multicall may not call itself"));
    }
    Ok((name, arguments))
}
