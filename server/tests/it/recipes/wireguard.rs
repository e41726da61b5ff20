//! Two hosts, each behind a NAT of its own, bring up a real tunnel, and keep it as one of them moves.

use std::path::Path;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::run;
use crate::harness::{Process, eventually, is_in_own_network, shielded, shipped};

/// One of those that `two-homes` makes. All that it starts ends with the test's namespace.
struct Host {
    number: u8,
    home: TempDir,
    gateway: String,
}

impl Host {
    fn command(&self, network: &str, script: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_keyquay")).parent().unwrap().display();
        let (recipes, path) = (shipped("docs/recipes"), std::env::var("PATH").unwrap());
        let mut command = Command::from(shielded("nsenter"));
        command.arg(format!("--net=/run/netns/{network}{}", self.number));
        command.args(["sh", "-ec", script]).current_dir(&self.home);
        command.env("PATH", format!("{binaries}:{}:{path}", recipes.display()));
        command.env("KEYQUAY_GATEWAY", &self.gateway).env("REFRESH_SECONDS", "1");
        command.env("WG", format!("wg{}", self.number)).env("N", self.number.to_string());
        command
    }

    async fn run(&self, script: &str) -> String {
        run(&mut self.command("host", script)).await.unwrap()
    }

    /// Brings its interface up, and gives its WireGuard key and its signing key.
    async fn set_up(&self) -> String {
        self.run("wireguard-go $WG >/dev/null 2>&1").await;
        self.run(
            "umask 077; wg genkey >private
             wg set $WG private-key private listen-port 51820
             ip address add 10.9.0.$N/24 dev $WG
             ip link set $WG up
             echo $(wg show $WG public-key) $(keyquay keygen endpoint.pem)",
        )
        .await
    }

    /// Gives it the peer anew, with no endpoint and no session.
    async fn add_peer(&self, keys: &str) {
        let script = "wg set $WG peer $1 remove; wg set $WG peer $1 allowed-ips 10.9.0.0/24";
        self.run(&format!("set -- {keys}; {script}")).await;
    }

    async fn meet(&self, keys: &str) -> Child {
        self.add_peer(keys).await;
        let script = format!("exec wireguard-meet $WG endpoint.pem {keys} >endpoints");
        self.command("host", &script).spawn().unwrap()
    }

    async fn sends_to(&self, prefix: &str) {
        eventually(&format!("the endpoint is {prefix}"), || async {
            self.run("wg show $WG endpoints").await.contains(prefix).then_some(())
        })
        .await;
    }

    async fn pings_the_other(&self) {
        let ping = || async {
            run(&mut self.command("host", "ping -c 1 -W 0.5 10.9.0.$((3 - N))")).await.ok()
        };
        eventually("a ping comes back through the tunnel", ping).await;
    }
}

#[tokio::test]
#[ignore = "needs unshare, ip, nft, ping, wg and wireguard-go"]
async fn two_hosts_behind_nats_bring_up_a_tunnel_and_follow_a_move() {
    if !is_in_own_network().await {
        return;
    }
    run(&mut shielded(shipped("server/tests/it/recipes/two-homes")).into()).await.unwrap();
    let mut node = Process::new(&["--stun-listen", "[::]:3478"]);
    let port = node.address().port();
    node.command().env("KEYQUAY_LISTEN", format!("0.0.0.0:{port}"));
    node.restart().await;
    let gateway = format!("http://keyquay.test:{port}");
    let [alice, bob] = [1, 2].map(|number| Host {
        number,
        home: TempDir::new().unwrap(),
        gateway: gateway.clone(),
    });
    let (alices_keys, bobs_keys) = (alice.set_up().await, bob.set_up().await);

    // The first port is free, and WireGuard has the second.
    for port in [5000, 51820] {
        let endpoints = alice.run(&format!("keyquay whoami --stun {port}")).await;
        let (v4, v6) = endpoints.split_once('\n').unwrap();
        assert!(v4.starts_with("198.18.1.2:40"), "{v4}");
        assert_eq!(v6, format!("[2001:db8:1:1::2]:{port}"));
    }
    let unprivileged = "setpriv --bounding-set -net_raw keyquay whoami --stun 51820";
    let refusal = run(&mut bob.command("host", unprivileged)).await.unwrap_err();
    assert!(refusal.contains("port 51820 is in use"), "{refusal}");

    // Only Alice sends, so it is Bob's keepalive that opens his NAT.
    let _meetings = [alice.meet(&bobs_keys).await, bob.meet(&alices_keys).await];
    alice.pings_the_other().await;
    bob.sends_to("198.18.1.2:40").await;

    let forgery = format!(
        "set -- {bobs_keys}
         keyquay put wireguard/$1 192.0.2.66:1
         keyquay put wireguard/$1 192.0.2.66:1 --sign endpoint.pem"
    );
    alice.run(&forgery).await;
    let renumber = "ip -4 address flush dev wan
                    ip address add 198.18.2.3/24 dev wan
                    ip route add default via 198.18.2.1";
    run(&mut bob.command("nat", renumber)).await.unwrap();
    alice.sends_to("198.18.2.3:40").await;
    tokio::join!(alice.pings_the_other(), bob.pings_the_other());

    bob.run("ip address add 2001:db8:2:1::2/64 dev eth; ip route add ::/0 via 2001:db8:2:1::1")
        .await;
    for host in [&alice, &bob] {
        let chosen = || async { host.run("cat endpoints").await.contains('[').then_some(()) };
        eventually("both choose IPv6", chosen).await;
    }
    // Packets on their way may have drawn WireGuard back to IPv4. A tunnel that is lost is made anew.
    tokio::join!(alice.add_peer(&bobs_keys), bob.add_peer(&alices_keys));
    alice.sends_to("[2001:db8:2:1::2]:51820").await;
    bob.sends_to("[2001:db8:1:1::2]:51820").await;
    tokio::join!(alice.pings_the_other(), bob.pings_the_other());
    assert!(!alice.run("cat endpoints").await.contains("192.0.2.66"));
}
