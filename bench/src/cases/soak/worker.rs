//! One of the clients that put and read back, each with one request in flight.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::ledger::{Promise, Reading, Task};
use super::{NODES, Soak};
use crate::load::http::{Connection, Reply};
use crate::servers::keyquay::{self, NOT_DEGRADED};

/// How long to rest when there is nothing to do, or after a failure.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Worker<'a> {
    soak: &'a Soak,
    /// For each gateway, with how many times it had been struck when the connection was made.
    connections: [Option<(u64, Connection)>; NODES],
    last_gateway: usize,
}

impl<'a> Worker<'a> {
    pub(super) fn new(soak: &'a Soak, number: usize) -> Self {
        Self { soak, connections: Default::default(), last_gateway: number % NODES }
    }

    pub(super) async fn run(mut self) {
        loop {
            let task = self.soak.ledger.borrow_mut().next_task(Instant::now());
            match task {
                Task::Put { serial } => self.put(serial).await,
                Task::Read(promise) => self.read(promise).await,
                Task::Wait => sleep(PAUSE).await,
                Task::Finish => return,
            }
        }
    }

    async fn put(&mut self, serial: u64) {
        let (item, gateway) = (self.soak.values.item(serial), self.next_gateway(None));
        let request = keyquay::put(&item.key, &item.value, item.ttl.as_secs());
        let promise = Promise { serial, gateway, holds_until: Instant::now() + item.ttl };
        let promise = self.ask(gateway, &request, |reply| reply.ok().map(|_| promise)).await;
        self.soak.ledger.borrow_mut().record_put(promise, Instant::now());
    }

    async fn read(&mut self, promise: Promise) {
        let item = self.soak.values.item(promise.serial);
        let gateway = self.next_gateway(Some(promise.gateway));
        let reading =
            self.ask(gateway, &keyquay::get(&item.key), |reply| item.find_in(reply)).await;
        let reading = reading.unwrap_or(Reading::Unknown);
        if self.soak.ledger.borrow_mut().record_read(promise, reading, Instant::now()) {
            let (key, from) = (item.key, promise.gateway);
            self.soak.mention(format_args!("{key}, put at node {from}, is not at node {gateway}"));
        }
    }

    /// The next in turn that is up. Only one is ever down, so there is one besides `except`.
    fn next_gateway(&mut self, except: Option<usize>) -> usize {
        loop {
            self.last_gateway = (self.last_gateway + 1) % NODES;
            if ![except, self.soak.faults.down()].contains(&Some(self.last_gateway)) {
                return self.last_gateway;
            }
        }
    }

    /// Sends a request and interprets the reply. A failure is counted, and gives `None`.
    async fn ask<T>(
        &mut self,
        gateway: usize,
        request: &str,
        interpret: impl FnOnce(Reply<'_>) -> Result<T>,
    ) -> Option<T> {
        let (soak, slot) = (self.soak, &mut self.connections[gateway]);
        let (strikes, began) = (soak.faults.count_at(gateway), Instant::now());
        let outcome = async {
            let mut connection = match slot.take() {
                Some((strikes_then, connection)) if strikes_then == strikes => connection,
                _ => Connection::open(soak.ports[gateway]).await?,
            };
            let reply = connection.send(request).await?;
            let answer = interpret(reply)?;
            let mut incidents = soak.incidents.borrow_mut();
            incidents.degraded += u64::from(!reply.holds(NOT_DEGRADED));
            if soak.faults.count_at(gateway) == strikes {
                incidents.slowest = incidents.slowest.max(began.elapsed());
            }
            *slot = Some((strikes, connection));
            anyhow::Ok(answer)
        };
        match outcome.await {
            Ok(answer) => return Some(answer),
            Err(_) if soak.faults.count_at(gateway) != strikes => {
                soak.incidents.borrow_mut().cut_off += 1
            }
            Err(error) => {
                soak.incidents.borrow_mut().failed += 1;
                soak.mention(format_args!("a request failed at node {gateway}: {error:#}"));
                sleep(PAUSE).await;
            }
        }
        None
    }
}
