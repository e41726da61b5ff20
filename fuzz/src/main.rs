//! Feeds the parsers written for Keyquay. An input's first byte says which; README.md has the list.
//!
//! None may panic or hang. Each also checks what must hold of whatever it accepts.

#![no_main]

mod gateway;
mod libraries;
mod lone_node;
mod redir;
mod rows;
mod settings;
mod socket;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((kind, input)) = input.split_first() else { return };
    match kind {
        b'H' => gateway::http(input),
        b'S' => gateway::sunrpc(input),
        b'W' => socket::bytes(input),
        b'F' => socket::frame(input),
        b'L' => libraries::frame(input),
        b'U' => libraries::stun(input),
        b'D' => libraries::pkarr(input),
        b'E' => rows::export_lines(input),
        b'P' => rows::peer_message(input),
        b'C' => rows::cursor(input),
        b'R' => redir::entries(input),
        b'K' => settings::tokens_file(input),
        b'T' => settings::ttl(input),
        _ => {}
    }
});
