use std::time::Duration;

use keyquay_client::{Client, Error};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let client = Client::new("http://127.0.0.1:5851")?;
    client.put("colors", "green", Duration::from_secs(600)).await?;

    for entry in client.get("colors").await?.entries {
        println!("{}", String::from_utf8_lossy(&entry.value));
    }
    Ok(())
}
