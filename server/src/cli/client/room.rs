//! `room`: a chat between terminals, or between programs.

use std::io::{self, BufRead as _, BufReader, Read as _};

use anyhow::{Context as _, ensure};
use keyquay_client::{AnyJson, Client, Key, MemberId, RoomEvent, RoomMember};
use keyquay_protocol::MAX_BODY_BYTES;
use serde::Serialize;
use tokio::sync::mpsc;

use super::secret::SecretArgs;
use super::{Action, Output, output, parse_key};
use crate::cli::signals::Signals;

#[derive(clap::Args)]
#[command(mut_arg("secret", |secret| {
    secret.help("Enter with this secret, which gives you the same member id each time")
}))]
pub(in crate::cli) struct Room {
    /// The room's name: any text, or its SHA-1 as 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// What the others are shown of you, such as a name. With --json, it is JSON
    #[arg(long, value_name = "TEXT")]
    state: Option<String>,
    #[command(flatten)]
    secret: SecretArgs,
    /// Only listen: do not be a member, and do not read standard input
    #[arg(long, conflicts_with = "state")]
    watch: bool,
}

impl Action for Room {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let state = self.state.map(|state| read(&state, output).context("--state is not JSON"));
        let state = state.transpose()?;
        ensure!(!(self.watch && self.secret.is_explicit()), "give --watch or a secret, not both");
        let room = match self.secret.read()? {
            _ if self.watch => client.watch_room(self.key).await?,
            Some(secret) => client.enter_room_as(self.key, &secret, state).await?,
            None => client.enter_room(self.key, state).await?,
        };
        let mut signals = Signals::catch()?;
        let outcome = tokio::select! {
            biased;
            printed = print_events(&room, output) => printed,
            sent = send_lines(&room, output), if !self.watch => sent,
            () = signals.next() => Ok(()),
        };
        room.leave().await;
        outcome
    }
}

/// What a person types is text, and what a program writes is JSON.
fn read(text: &str, output: Output) -> serde_json::Result<AnyJson> {
    let quoted = || serde_json::Value::from(text).to_string();
    if output.is_json { serde_json::from_str(text) } else { serde_json::from_str(&quoted()) }
}

/// Sends each line that is not blank, until the input ends.
async fn send_lines(room: &keyquay_client::Room, output: Output) -> anyhow::Result<()> {
    let mut lines = read_lines();
    let mut number = 0;
    while let Some(line) = lines.recv().await {
        number += 1;
        let line = line.with_context(|| format!("cannot read line {number}"))?;
        if line.trim().is_empty() {
            continue;
        }
        let data = read(&line, output).with_context(|| format!("line {number} is not JSON"))?;
        match room.send(data).await {
            Err(error) if error.is_transient() => {
                let fate = if error.may_have_written() { "may not have been" } else { "was not" };
                output::warn(format_args!(
                    "line {number} {fate} sent: {}",
                    output::describe(error)
                ));
            }
            sent => sent.with_context(|| format!("cannot send line {number}"))?,
        }
    }
    Ok(())
}

/// Reads on a thread of its own, since the runtime would wait for a read at exit.
fn read_lines() -> mpsc::Receiver<io::Result<String>> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        // Looking for a byte-order mark would hold back a first line of under three bytes.
        let mut stdin = io::stdin().lock();
        let has_mark = stdin.fill_buf().is_ok_and(|start| start.first() >= Some(&0xef));
        let mut input =
            BufReader::new(decoder.bom_sniffing(has_mark).strip_bom(has_mark).build(stdin));
        while let Some(line) = next_line(&mut input).transpose() {
            if sender.blocking_send(line).is_err() {
                return;
            }
        }
    });
    lines
}

fn next_line(input: &mut impl io::BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    if input.take(MAX_BODY_BYTES as u64).read_until(b'\n', &mut line)? == MAX_BODY_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {MAX_BODY_BYTES} bytes")));
    }
    let text = str::from_utf8(&line).map_err(|_| io::Error::other("it is not UTF-8"))?;
    Ok((!line.is_empty()).then(|| text.trim_end_matches(['\r', '\n']).to_owned()))
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Line {
    Enter { id: MemberId, state: AnyJson },
    Ready { id: Option<MemberId> },
    State { id: MemberId, state: AnyJson },
    Leave { id: MemberId },
    Message { from: Option<MemberId>, data: AnyJson },
    Gap,
}

async fn print_events(room: &keyquay_client::Room, output: Output) -> anyhow::Result<()> {
    while let Some(event) = room.next().await {
        let line = match event {
            Ok(RoomEvent::Enter(RoomMember { id, state, .. })) => Line::Enter { id, state },
            Ok(RoomEvent::Ready) => Line::Ready { id: room.id() },
            Ok(RoomEvent::State(RoomMember { id, state, .. })) => Line::State { id, state },
            Ok(RoomEvent::Leave(id)) => Line::Leave { id },
            Ok(RoomEvent::Message { from, data }) => Line::Message { from, data },
            Ok(RoomEvent::Gap) => Line::Gap,
            Ok(_) => continue,
            Err(error) if error.is_transient() => {
                output::warn_still_trying(error);
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        output.show(line.as_text().trim_end(), &line)?;
    }
    Ok(())
}

impl Line {
    /// Anyone can take any name, so a member is always shown by the start of its id.
    fn as_text(&self) -> String {
        let short = |id: &Option<MemberId>| id.map_or("-".to_owned(), |id| format!("{id:.12}"));
        let plain = |json: &AnyJson| match json.parse::<Option<String>>() {
            Ok(text) => text.unwrap_or_default(),
            Err(_) => json.to_string(),
        };
        match self {
            Self::Enter { id, state } => format!("enter {id:.12} {}", plain(state)),
            Self::Ready { id: Some(id) } => format!("ready {id:.12}"),
            Self::Ready { id: None } => "ready".to_owned(),
            Self::State { id, state } => format!("state {id:.12} {}", plain(state)),
            Self::Leave { id } => format!("leave {id:.12}"),
            Self::Message { from, data } => format!("message {} {}", short(from), plain(data)),
            Self::Gap => "gap".to_owned(),
        }
    }
}
