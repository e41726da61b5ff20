{
let server = keyquay::Server::start()?;
println!("{}", server.url());
}
