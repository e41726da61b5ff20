//! Other people's programs as clients, running the manual's examples.

use tokio::process::Command;

use super::{example, soon};
use crate::harness::{Process, shielded};

/// Runs a program in an empty directory, and returns what it printed.
async fn run(gateway: &Process, program: &str, arguments: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::from(shielded(program));
    command.args(arguments).current_dir(&directory).env("GATEWAY", gateway.url());
    let output = soon(command.env("no_proxy", "*").kill_on_drop(true).output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a shell example against a new node, and returns what it printed.
async fn run_shell(script: &str) -> String {
    let (gateway, binary) = (Process::start(&[]).await, env!("CARGO_BIN_EXE_keyquay"));
    let script = format!("keyquay() {{ KEYQUAY_GATEWAY=$GATEWAY '{binary}' \"$@\"; }}\n{script}")
        .replace("http://127.0.0.1:5851", &gateway.url());
    run(&gateway, "sh", &["-ec", &script]).await
}

/// Runs a page's shell example, and returns the last reply.
async fn last_reply(page: &str, heading: &str) -> serde_json::Value {
    let printed = run_shell(&example(page, heading, "sh")).await;
    serde_json::from_str(printed.lines().last().unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs curl and openssl"]
async fn curl_puts_removes_and_gets() {
    assert_eq!(crate::harness::texts(&last_reply("json-api.md", "# The JSON API").await), ["red"]);
}

#[tokio::test]
#[ignore = "needs curl and openssl"]
async fn a_record_signed_by_openssl_is_accepted() {
    assert_eq!(last_reply("json-api.md", "### What is signed").await["value"], "203.0.113.7");
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_readmes_two_programs_meet() {
    let printed = run_shell(&example("../README.md", "## Two programs meet", "sh")).await;
    assert!(printed.contains(r#""value":"203.0.113.7:4000""#), "{printed}");
}

#[tokio::test]
#[ignore = "needs curl and openssl"]
async fn curl_claims_is_refused_and_releases() {
    let printed = run_shell(&example("claims.md", "# Claims", "sh")).await;
    assert!(printed.contains(r#""code":"claimed""#), "{printed}");
    assert!(printed.contains(r#""released":true"#), "{printed}");
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn an_encrypted_value_is_read_only_with_the_secret() {
    let printed = run_shell(&example("encryption.md", "# End-to-end encryption", "sh")).await;
    assert_eq!(printed.matches("at dawn").count(), 1, "{printed}");
}

#[tokio::test]
#[ignore = "needs split and cmp"]
async fn a_large_file_is_stored_in_pieces_and_rebuilt() {
    let script = example("choosing.md", "## Data that is larger", "sh");
    let check = "cmp photo.jpg copy.jpg && echo same";
    let printed =
        run_shell(&format!("head -c 20000 /dev/urandom > photo.jpg\n{script}{check}")).await;
    assert_eq!(printed, "same\n");
}

#[tokio::test]
#[ignore = "needs python3"]
async fn pythons_xmlrpc_client_puts_gets_and_batches() {
    let gateway = Process::start(&[]).await;
    let script = example("opendht.md", "# The OpenDHT protocols", "python")
        .replace("http://127.0.0.1:5851", &gateway.url())
        + "from xmlrpc.client import Fault, MultiCall\n\
           batch = MultiCall(gateway)\n\
           batch.update(key, b'blue', b's', 600, 'é')\n\
           batch.get(key, 10, b'', '')\n\
           print(list(batch()))\n\
           try: gateway.put(key, bytes(1025), 600, '')\n\
           except Fault as fault: print(fault.faultCode)\n";
    let printed = run(&gateway, "python3", &["-c", &script]).await;
    assert_eq!(printed, "[b'red']\n[0, [[b'red', b'blue'], b'']]\n413\n");
}

#[tokio::test]
#[ignore = "needs rpcinfo"]
async fn rpcinfo_finds_both_versions() {
    let gateway = Process::start(&[]).await;
    let [high, low] = gateway.sunrpc_address().port().to_be_bytes();
    let address = format!("127.0.0.1.{high}.{low}");
    let printed = run(&gateway, "rpcinfo", &["-a", &address, "-T", "tcp", "708655600"]).await;
    assert_eq!(printed.matches("ready and waiting").count(), 2, "{printed}");
}
