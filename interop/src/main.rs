//! The real pkarr client publishes through one relay and resolves through another. The arguments
//! are their URLs. `.ci/check-pkarr` runs it.

use std::error::Error;

use pkarr::errors::{PublishError, ResolveError};
use pkarr::{Client, Keypair, ResolvePolicy, SignedPacket};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A client that knows only this relay, and has nothing in its cache.
fn client(relay: &str) -> Result<Client> {
    Ok(Client::builder().no_default_network().relays(&[relay])?.build()?)
}

fn packet(keypair: &Keypair, text: &str) -> Result<SignedPacket> {
    Ok(SignedPacket::builder().txt("_demo".try_into()?, text.try_into()?, 30).sign(keypair)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let relays = Vec::from_iter(std::env::args().skip(1));
    let [here, there] = &relays[..] else { return Err("give the URLs of two relays".into()) };
    let keypair = Keypair::random();
    let (key, policy) = (keypair.public_key(), ResolvePolicy::CacheFirst);
    assert_eq!(client(there)?.resolve(&key, policy).await, Err(ResolveError::NotFound));

    let packets = [packet(&keypair, "older")?, packet(&keypair, "newer")?];
    for packet in &packets {
        client(here)?.publish(packet).await?;
        assert!(client(there)?.resolve(&key, policy).await?.is_same_as(packet));
    }
    assert_eq!(client(there)?.publish(&packets[0]).await, Err(PublishError::NotMostRecent));
    println!("pkarr published through {here} and resolved through {there}");
    Ok(())
}
