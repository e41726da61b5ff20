//! A round of a room: a member at each gateway sends, and each must hear the others or get a gap.

use std::cell::RefCell;

use anyhow::Result;
use futures_util::future::try_join_all;
use keyquay_client::{Client, Room, RoomEvent};
use tokio::time::sleep;

use super::rounds::{Findings, PAUSE, insist, wait_until};

const MESSAGES: u32 = 50;

#[derive(Clone, Copy)]
enum Heard {
    Message { sender: usize, number: u32 },
    Gap,
}

pub(super) async fn round(clients: &[Client], key: &str) -> Result<Findings> {
    let entering = clients.iter().map(|it| insist(async || it.enter_room(key, ()).await));
    let members = try_join_all(entering).await?;
    let logs = Vec::from_iter(members.iter().map(|_| RefCell::default()));
    let listening = members.iter().zip(&logs).map(|(member, log)| listen(member, log));
    let talk = async {
        let sent = try_join_all(members.iter().enumerate().map(speak)).await?;
        wait_until(|| judge(&sent, &logs).broken.is_empty()).await;
        Ok(judge(&sent, &logs))
    };
    tokio::select! {
        findings = talk => findings,
        Err(error) = try_join_all(listening) => Err(error),
    }
}

/// Gives the numbers of the messages that were acknowledged.
async fn speak((sender, member): (usize, &Room)) -> Result<Vec<u32>> {
    let mut acknowledged = Vec::new();
    for number in 0..MESSAGES {
        match member.send((sender, number)).await {
            Ok(()) => acknowledged.push(number),
            Err(error) if error.is_transient() => {}
            Err(error) => return Err(error.into()),
        }
        sleep(PAUSE).await;
    }
    Ok(acknowledged)
}

async fn listen(member: &Room, log: &RefCell<Vec<Heard>>) -> Result<()> {
    while let Some(event) = member.next().await {
        match event {
            Ok(RoomEvent::Message { data, .. }) => {
                let (sender, number) = data.parse()?;
                log.borrow_mut().push(Heard::Message { sender, number });
            }
            Ok(RoomEvent::Gap) => log.borrow_mut().push(Heard::Gap),
            Err(error) if !error.is_transient() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

fn judge(sent: &[Vec<u32>], logs: &[RefCell<Vec<Heard>>]) -> Findings {
    let mut findings = Findings::default();
    for (listener, log) in logs.iter().enumerate() {
        for (sender, numbers) in sent.iter().enumerate().filter(|(it, _)| *it != listener) {
            findings.checked += numbers.len();
            findings.broken.extend(
                first_wrong(sender, numbers, &log.borrow())
                    .map(|it| format!("member {listener} misheard message {it} of {sender}")),
            );
        }
    }
    findings
}

/// The first of a sender's `acknowledged` messages that came out of turn, or not at all with no
/// gap in its place. The others may come at any time, or never.
fn first_wrong(sender: usize, acknowledged: &[u32], log: &[Heard]) -> Option<u32> {
    let (mut next, mut is_after_gap) = (0, false);
    for heard in log {
        match *heard {
            Heard::Gap => is_after_gap = true,
            Heard::Message { sender: from, number } if from == sender => {
                let Ok(place) = acknowledged.binary_search(&number) else { continue };
                if place < next || (place > next && !is_after_gap) {
                    return Some(acknowledged[place.min(next)]);
                }
                (next, is_after_gap) = (place + 1, false);
            }
            Heard::Message { .. } => {}
        }
    }
    acknowledged.get(next).copied().filter(|_| !is_after_gap)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gap_in_its_place_excuses_a_missing_message() {
        let wrong_in = |log: &str| {
            let message = |number| Heard::Message { sender: 0, number };
            let log = log.chars().map(|it| it.to_digit(10).map_or(Heard::Gap, message));
            first_wrong(0, &[1, 2, 4], &Vec::from_iter(log))
        };
        for good in ["124", "1243", "1-4", "1-"] {
            assert_eq!(wrong_in(good), None, "{good}");
        }
        for bad in ["14", "-14", "1", "1224", "1-42"] {
            assert_eq!(wrong_in(bad), Some(2), "{bad}");
        }
    }
}
