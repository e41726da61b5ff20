//! Rooms whose members take turns to speak, and what it costs to deliver that.

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout};

use super::member::{Dialect, Heard, Member};
use crate::servers::{Process, usage};

/// Few enough not to overflow the listener's backlog.
pub(super) const OPENED_AT_ONCE: usize = 32;

/// A closed loop has this many deliveries under way, and sends this many messages in one write.
const WINDOW: u64 = 20_000;
const BURST: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Pace {
    /// Messages a second, whether or not they have arrived.
    Steady(u32),
    /// As fast as they arrive.
    Flat,
}

pub(super) struct Outcome {
    pub(super) deliveries_per_sec: f64,
    pub(super) deliveries_per_cpu_sec: f64,
    /// From send to receipt, for a steady pace.
    pub(super) delays_ms: Vec<f64>,
}

pub(super) struct Rooms<'a> {
    servers: &'a [Process],
    size: u64,
    members: Vec<Member>,
}

/// Each client is in a network of its own, as strangers are.
pub(super) fn client(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 1).to_bits() + (number << 8))
}

impl<'a> Rooms<'a> {
    /// Fills `count` rooms, whose members go to the servers in turn.
    pub(super) async fn fill(
        dialect: Dialect,
        servers: &'a [Process],
        size: u32,
        count: u32,
    ) -> Result<Self> {
        let name: u32 = rand::random();
        let entering = stream::iter(0..size * count).map(|number| {
            let (room, seat) = (number % count, number / count);
            let port = servers[(room + seat) as usize % servers.len()].port();
            Member::enter(dialect, client(name % 20_000 + number), port, format!("{name}-{room}"))
        });
        let members = entering.buffered(OPENED_AT_ONCE).try_collect().await?;
        Ok(Self { servers, size: size.into(), members })
    }

    /// Has the first `speakers` take turns, and waits until every message has reached every member.
    pub(super) async fn talk(
        &self,
        speakers: usize,
        pace: Pace,
        time: Duration,
    ) -> Result<Outcome> {
        let (began, cpu_before) = (Instant::now(), self.cpu_secs()?);
        let (delivered, awaited, has_come) = (Cell::new(0), Cell::new(0), Notify::new());
        let delays_ms = RefCell::new(Vec::new());
        let hear = |heard| {
            let Heard::Message(sent_us) = heard else { return };
            if let Pace::Steady(_) = pace {
                let delay_us = began.elapsed().as_micros() as u64 - sent_us;
                delays_ms.borrow_mut().push(delay_us as f64 / 1000.0);
            }
            delivered.set(delivered.get() + 1);
            if delivered.get() == awaited.get() {
                has_come.notify_one();
            }
        };
        let until_delivered = async |count: u64| {
            awaited.set(count);
            while delivered.get() < count {
                let waiting = timeout(Duration::from_secs(30), has_come.notified()).await;
                waiting.context("a message has not been delivered")?;
            }
            anyhow::Ok(())
        };
        let speaking = async {
            let mut sent = 0;
            for speaker in self.members.iter().take(speakers).cycle() {
                let count = match pace {
                    Pace::Steady(rate) => {
                        let due = began + Duration::from_secs(sent) / rate;
                        if due > Instant::now() {
                            sleep_until(due.into()).await;
                        } else if sent % 8 == 0 {
                            // It is behind, and must not keep its own readers waiting.
                            tokio::task::yield_now().await;
                        }
                        1
                    }
                    Pace::Flat => {
                        until_delivered((sent * (self.size - 1)).saturating_sub(WINDOW)).await?;
                        BURST
                    }
                };
                if began.elapsed() > time {
                    break;
                }
                speaker.say(began.elapsed().as_micros() as u64, count).await?;
                sent += count as u64;
            }
            until_delivered(sent * (self.size - 1)).await
        };
        let listen = async |member: &Member| -> Result<()> {
            loop {
                member.listen(hear).await?;
            }
        };
        let mut listening = pin!(self.members.iter().map(listen).collect::<FuturesUnordered<_>>());
        tokio::select! {
            spoken = speaking => spoken?,
            Some(failed) = listening.next() => failed?,
        }
        let deliveries = delivered.get() as f64;
        Ok(Outcome {
            deliveries_per_sec: deliveries / began.elapsed().as_secs_f64(),
            deliveries_per_cpu_sec: deliveries / (self.cpu_secs()? - cpu_before),
            delays_ms: delays_ms.take(),
        })
    }

    fn cpu_secs(&self) -> Result<f64> {
        self.servers.iter().map(usage::precise_cpu_secs).sum()
    }
}
