//! The vectors that the JavaScript client is held to as well.

use serde_json::Value as Json;

use super::*;

const VECTORS: &str = include_str!("../../../docs/encryption-vectors.json");

fn text<'a>(json: &'a Json, field: &str) -> &'a str {
    json[field].as_str().unwrap()
}

fn purpose(case: &Json) -> Purpose {
    let owner = text(case, "owner");
    match text(case, "kind") {
        "value" => Purpose::Value(owner.parse().ok()),
        "immutable" => Purpose::Immutable,
        "signed" => Purpose::Signed(owner.parse().unwrap()),
        "claim" => Purpose::Claim,
        "group" => Purpose::Group(owner.parse().unwrap()),
        "state" => Purpose::State(owner.parse().unwrap()),
        "message" => Purpose::Message(owner.parse().ok()),
        kind => panic!("there is no {kind}"),
    }
}

#[test]
fn each_vector_seals_to_its_bytes_and_opens_only_as_what_it_is() {
    let vectors: Json = serde_json::from_str(VECTORS).unwrap();
    let encryption = Encryption::new(text(&vectors, "secret")).unwrap();
    let cases = vectors["cases"].as_array().unwrap();
    for case in cases {
        let own = purpose(case);
        let place = encryption.place(text(case, "key").into());
        let plain = Value::new(text(case, "plain")).unwrap();
        let sealed = Value::new(BASE64_STANDARD.decode(text(case, "sealed")).unwrap()).unwrap();
        assert_eq!(place.key.to_string(), text(case, "name"));
        if matches!(own, Purpose::State(_) | Purpose::Message(_)) {
            let json = place.open_json(own, AnyJson::of(&case["sealed"]).unwrap()).unwrap();
            assert_eq!(json.as_str(), text(case, "plain"));
            let [one, two] = [(); 2].map(|()| place.seal_json(own, json.clone()).unwrap());
            assert_ne!(one, two);
            assert_eq!(place.open_json(own, one), Some(json));
        } else {
            assert_eq!(place.seal(own, &plain).unwrap(), sealed, "{case}");
        }

        for other in cases.iter().map(purpose) {
            let expected = (other.context() == own.context()).then(|| plain.clone());
            assert_eq!(place.open(other, sealed.clone()), expected, "{case}");
        }
        assert_eq!(encryption.place("elsewhere".into()).open(own, sealed.clone()), None);
        for index in 0..sealed.len() {
            let mut altered = sealed.to_vec();
            altered[index] ^= 1;
            assert_eq!(place.open(own, Value::new(altered).unwrap()), None);
            assert_eq!(place.open(own, Value::new(&sealed[..index]).unwrap()), None);
        }
    }
}

#[test]
fn a_secret_is_the_same_however_it_was_typed_or_saved() {
    let vectors: Json = serde_json::from_str(VECTORS).unwrap();
    let case = &vectors["cases"][0];
    let encryption = Encryption::new(text(&vectors, "same_secret")).unwrap();
    assert_eq!(encryption.place(text(case, "key").into()).key.to_string(), text(case, "name"));
}

#[test]
fn a_short_secret_is_refused_without_being_repeated() {
    let error = Encryption::new("        hunter2        \n").err().unwrap().to_string();
    assert_eq!(error, "the shared secret must be at least 16 bytes, and hard to guess");
}
