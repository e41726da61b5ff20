//! The OpenAPI document, against the server that serves it.

use serde_json::Value;

use crate::harness::{Answer, Process};

#[tokio::test]
async fn every_documented_operation_exists_and_answers_as_documented() {
    let gateway = Process::start(&[]).await;
    let document = gateway.get("/openapi.json").await.ok();
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.contains_key("/v1/keys/{key}") && paths.contains_key("/readyz"));
    for (template, operations) in paths {
        let zeros = "0".repeat(64);
        let filled =
            template.split('/').map(|part| if part.starts_with('{') { &zeros } else { part });
        let path = filled.collect::<Vec<_>>().join("/");
        for (method, operation) in operations.as_object().unwrap() {
            let request = || gateway.request(method.to_uppercase().parse().unwrap(), &path);
            let response = request().body("{}").send().await.unwrap();
            let kind = response.headers()["content-type"].to_str().unwrap().split(';').next();
            let content = &operation["responses"][response.status().as_str()]["content"];
            assert!(content.get(kind.unwrap()).is_some(), "{method} {template}: {response:?}");

            let parameters = operation["parameters"].as_array().into_iter().flatten();
            for parameter in parameters.filter(|parameter| parameter["in"] == "query") {
                let name = parameter["name"].as_str().unwrap();
                let answer = Answer::to(request().query(&[(name, "?")])).await;
                answer.refused(400, "invalid_request", &format!("{name} must be"));
            }
        }
    }
}

#[tokio::test]
async fn every_reference_in_the_document_resolves() {
    let answer = Process::start(&[]).await.get("/openapi.json").await;
    let document: Value = answer.ok();
    let references = answer.text.split(r##""$ref":"#"##).skip(1);
    let pointers: Vec<_> = references.map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(pointers.contains(&"/components/schemas/Problem"));
    for pointer in pointers {
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}

#[tokio::test]
async fn every_stream_gives_the_schemas_of_its_events() {
    let document = Process::start(&[]).await.get("/openapi.json").await.ok();
    let events_of = |path: &str| {
        let content = &document["paths"][path]["get"]["responses"]["200"]["content"];
        let kinds = content.get("text/event-stream")?["schema"]["oneOf"].as_array().expect(path);
        assert!(kinds.iter().all(|kind| kind["properties"]["data"]["$ref"].is_string()), "{path}");
        let names = kinds.iter().map(|kind| kind["properties"]["event"]["enum"][0].as_str());
        Some(names.collect::<Option<Vec<_>>>().expect(path).join(" "))
    };
    assert_eq!(events_of("/v1/watch/{key}").unwrap(), "put ready remove expire error");
    assert_eq!(events_of("/v1/namespaces/{ns}/watch").unwrap(), "join ready leave error");
    let mut streams = document["paths"].as_object().unwrap().keys().filter_map(|it| events_of(it));
    assert!(streams.all(|names| names.ends_with(" error")));
}
