fn connect() -> Result<keyquay_client::Client, Box<dyn std::error::Error>> {
    Ok(keyquay_client::Client::builder()
        .gateways(["https://a.keyquay.example", "https://b.keyquay.example"])
        .token(std::env::var("KEYQUAY_TOKEN")?)
        .root_certificates(std::fs::read("company-ca.pem")?)
        .build()?)
}
