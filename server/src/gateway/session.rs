//! The one place where a client is named, its calls are charged, and their outcomes are recorded.
//!
//! A protocol opens a [`Session`] for each request or connection, and passes every call through
//! [`Session::call`]. All that is left for it to do is to translate.

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use keyquay_node::{Caller, Consistency, Node, Page, Query};
use keyquay_protocol::{ErrorCode, Key, Problem};
use parking_lot::Mutex;
use tokio::time::{sleep_until, timeout};

use super::Gateway;
use super::failure::Failure;
use super::observe::Finished;
use super::pipeline::Place;
use crate::access::{Identity, Pass};
use crate::listen::Hangup;
use crate::scheduler::{BYTES_PER_UNIT, Hold, Payer, Task, Turn};

/// A call that takes longer than this, and that again for every few units of its work, is waiting
/// for a peer, the disk or room on it. Its network's next call may then go ahead.
const MAX_TURN_TIME: Duration = Duration::from_millis(50);
const UNITS_PER_TURN_TIME: usize = 4;

/// A request or a reply up to this size is part of what its connection is taken to need.
pub(super) const SMALL_BYTES: usize = 16 << 10;

/// One replica's answer with a full page.
pub(super) const PAGE_BYTES: usize = 320 << 10;

/// What an entry takes in memory, and in a reply, beside its value.
pub(super) const ENTRY_BYTES: usize = 256;

/// A kind of call.
#[derive(Debug, Clone, Copy)]
pub(super) struct Operation {
    pub(super) protocol: &'static str,
    /// Its name in the metrics and the access log, which the protocols share.
    pub(super) name: &'static str,
    pub(super) cost: Cost,
}

impl Operation {
    /// That of a call which named none that exists.
    pub(super) fn unknown(protocol: &'static str) -> Self {
        Self { protocol, name: "unknown", cost: Cost::SMALL }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cost {
    /// A health probe needs no token, and does not count against a rate limit.
    Free,
    /// So many times the work of a small get.
    Units(usize),
    /// That of the pages which it reads, of which it may have this many in memory at once.
    Pages(usize),
}

impl Cost {
    pub(crate) const SMALL: Self = Self::Units(1);
}

/// One client, on one connection. Its calls run one at a time.
pub(crate) struct Session {
    pub(super) gateway: Arc<Gateway>,
    pub(super) peer: SocketAddr,
    pub(super) identity: Identity,
    /// Why it may call nothing but probes.
    denied: Option<Problem>,
    /// The calls on a socket need none, since they end with it.
    _pass: Option<Pass>,
    /// Its body has a `Content-Encoding`.
    pub(super) is_compressed: bool,
    payer: Payer,
    hangup: Hangup,
    /// Among the other calls of its socket, if it is one of those.
    place: Option<Arc<Place>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    turn: Option<Turn>,
    held_bytes: usize,
    hold: Option<Hold>,
    wait: Option<Hold>,
    has_written: bool,
}

impl Session {
    /// Names the client, by its token or else by its address. If it is banned or its token is
    /// revoked while the session lasts, `hangup` is used.
    pub(super) fn open(
        gateway: Arc<Gateway>,
        peer: SocketAddr,
        hangup: Hangup,
        headers: &HeaderMap,
        token: Option<&str>,
    ) -> Self {
        let (identity, pass) = gateway.access.admit((peer.ip(), &hangup), headers, token);
        let encoding = headers.get(CONTENT_ENCODING).and_then(|name| name.to_str().ok());
        let is_compressed = encoding.is_some_and(|name| {
            let name = name.to_ascii_lowercase();
            ["gzip", "deflate", "br", "zstd", "compress"].iter().any(|known| name.contains(known))
        });
        let payer = Payer::from(&identity.client);
        Self {
            gateway,
            peer,
            identity,
            denied: pass.as_ref().err().cloned(),
            _pass: pass.ok(),
            is_compressed,
            payer,
            hangup,
            place: None,
            state: Mutex::default(),
        }
    }

    /// The session of one of the calls that run side by side on this session's socket.
    pub(super) fn for_call(&self, place: &Arc<Place>) -> Self {
        let to_cut_off = Arc::clone(place);
        Self {
            gateway: Arc::clone(&self.gateway),
            peer: self.peer,
            identity: self.identity.clone(),
            denied: None,
            _pass: None,
            is_compressed: false,
            payer: self.payer.clone(),
            hangup: Hangup::Call(Arc::new(move || to_cut_off.cut_off())),
            place: Some(Arc::clone(place)),
            state: Mutex::default(),
        }
    }

    pub(super) fn is_on_a_socket(&self) -> bool {
        self.place.is_some()
    }

    /// On a socket, waits until the calls that lined up before it have taken effect.
    pub(super) async fn line_up(&self) {
        if let Some(place) = &self.place {
            place.line_up().await;
        }
    }

    /// Notes that no later call can overtake it any more.
    pub(super) fn leave_line(&self) {
        self.place.iter().for_each(|place| place.leave_line());
    }

    pub(super) fn node(&self) -> &Node {
        &self.gateway.node
    }

    pub(super) fn caller(&self, consistency: Consistency) -> Caller {
        Caller { client: self.identity.client.clone(), consistency }
    }

    pub(super) fn authorized(&self) -> Result<(), Failure> {
        self.denied.clone().map_or(Ok(()), |problem| Err(problem.into()))
    }

    /// Charges a call, does its `work` in its turn, and records the outcome. `subject` goes to the
    /// access log, so it must hold no secret.
    pub(super) async fn call<T>(
        &self,
        operation: Operation,
        subject: &str,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let started = Instant::now();
        let held_before = self.state.lock().held_bytes;
        let result = match self.admit(operation.cost).await {
            Ok(()) => self.working(pin!(work)).await,
            Err(failure) => Err(failure),
        };
        let has_written = self.end_call(operation.cost, held_before);
        let result =
            result.map_err(|failure| if has_written { failure.after_write() } else { failure });
        let (error, identity) = (result.as_ref().err().map(Failure::code), &self.identity);
        self.gateway.metrics.observe(Finished { operation, error, started, identity, subject });
        result
    }

    /// Charges and records a call that could not be read, and gives the failure to answer with.
    pub(super) async fn refuse(&self, protocol: &'static str, failure: Failure) -> Failure {
        let work = async { Err::<std::convert::Infallible, _>(failure) };
        let Err(failure) = self.call(Operation::unknown(protocol), "", work).await;
        failure
    }

    async fn admit(&self, cost: Cost) -> Result<(), Failure> {
        if cost != Cost::Free {
            // A bad token takes a turn, but none of the rate limit, which its neighbours share.
            if self.denied.is_some() {
                self.take_turn(Cost::SMALL).await?;
            }
            self.authorized()?;
            self.gateway.access.charge(&self.identity)?;
        }
        self.take_turn(cost).await
    }

    /// Says whether the call wrote anything.
    fn end_call(&self, cost: Cost, held_before: usize) -> bool {
        let mut state = self.state.lock();
        // A page's turn lasts until the size of its reply is known.
        if !matches!(cost, Cost::Pages(_)) {
            state.turn = None;
        }
        if std::mem::replace(&mut state.held_bytes, held_before) != held_before {
            state.hold.as_mut().map(|hold| hold.request(held_before));
        }
        state.wait = None;
        std::mem::take(&mut state.has_written)
    }

    /// Gives up the turn that it has, if any, and waits for another.
    pub(super) async fn take_turn(&self, cost: Cost) -> Result<(), Failure> {
        self.end_turn();
        let config = self.node().config();
        let copies = if config.peer_address.is_some() { config.replicas } else { 1 };
        let task = match cost {
            Cost::Free => Task::Units(1),
            Cost::Units(units) => Task::Units(units),
            Cost::Pages(pages) => Task::Page { most_bytes: (pages + copies - 1) * PAGE_BYTES },
        };
        let turn = self.gateway.scheduler.turn(&self.payer, task).await?;
        self.state.lock().turn = Some(turn);
        Ok(())
    }

    pub(super) fn end_turn(&self) {
        self.state.lock().turn = None;
    }

    async fn working<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        let units = self.state.lock().turn.as_ref().map_or(0, Turn::units);
        let time = MAX_TURN_TIME * (1 + units / UNITS_PER_TURN_TIME) as u32;
        if let Ok(done) = timeout(time, &mut work).await {
            return done;
        }
        self.state.lock().turn.as_mut().map(Turn::pause);
        work.await
    }

    /// Charges the current turn for reading so many bytes, and the other replicas for sending them.
    pub(super) fn charge_for(&self, bytes: usize) {
        if let Some(turn) = &mut self.state.lock().turn {
            turn.costs(1 + 2 * bytes / BYTES_PER_UNIT);
        }
    }

    /// Reads one of the several pages of a call, in a turn of its own, and holds it until the end.
    pub(super) async fn read_page(&self, caller: &Caller, query: &Query) -> Result<Page, Failure> {
        self.take_turn(Cost::Pages(1)).await?;
        let page = self.working(pin!(self.node().get(caller, query))).await?;
        self.charge_for(page_bytes(&page));
        self.end_turn();
        self.hold(page_bytes(&page))?;
        Ok(page)
    }

    /// Notes that the call has changed something, whatever becomes of the rest of it.
    pub(super) fn note_write(&self) {
        self.state.lock().has_written = true;
    }

    /// Holds `bytes` more until the current call ends, or outside a call, until the session does.
    pub(super) fn hold(&self, bytes: usize) -> Result<(), Failure> {
        let State { held_bytes, hold, .. } = &mut *self.state.lock();
        *held_bytes += bytes;
        if *held_bytes > SMALL_BYTES {
            hold.get_or_insert_with(|| self.new_hold()).request(*held_bytes)?;
        }
        Ok(())
    }

    /// Gives back `bytes` of what the current call holds.
    pub(super) fn release(&self, bytes: usize) {
        let State { held_bytes, hold, .. } = &mut *self.state.lock();
        *held_bytes -= bytes;
        hold.as_mut().map(|hold| hold.request(*held_bytes));
    }

    /// Holds what it takes to watch or wait on `key`.
    pub(super) fn follow(&self, key: Key) -> Result<Hold, Failure> {
        let mut hold = self.new_hold();
        hold.watch(key, self.gateway.watched_bytes(key))?;
        self.place.iter().for_each(|place| place.stop_counting());
        Ok(hold)
    }

    /// Holds `bytes` for any other stream or wait, which counts among the client's too.
    pub(super) fn open_stream(&self, bytes: usize) -> Result<Hold, Failure> {
        let mut hold = self.new_hold();
        hold.stream(bytes)?;
        self.place.iter().for_each(|place| place.stop_counting());
        Ok(hold)
    }

    /// Makes the rest of the current call a wait, which takes `bytes` and no turn.
    pub(super) fn begin_wait(&self, bytes: usize) -> Result<(), Failure> {
        let hold = self.open_stream(bytes)?;
        let mut state = self.state.lock();
        (state.wait, state.turn) = (Some(hold), None);
        Ok(())
    }

    /// Pays for delivering `bytes`, and first waits, outside its turn, for what is still owed.
    pub(super) async fn pace(&self, bytes: usize) -> Result<(), Failure> {
        if let Some(start) = self.gateway.scheduler.book(&self.payer, bytes)? {
            self.end_turn();
            sleep_until(start).await;
        }
        Ok(())
    }

    /// Pays for `bytes` that have been delivered already.
    pub(super) fn charge_for_deliveries(&self, bytes: usize) {
        self.gateway.scheduler.charge(&self.payer, bytes);
    }

    /// Holds a large reply of so many `bytes`, and ends its turn.
    pub(super) fn hold_reply(&self, bytes: usize) -> Hold {
        let mut hold = self.new_hold();
        hold.reply(bytes);
        if let Some(mut turn) = self.state.lock().turn.take() {
            turn.costs(bytes.div_ceil(BYTES_PER_UNIT));
        }
        hold
    }

    pub(super) fn new_hold(&self) -> Hold {
        self.gateway.scheduler.hold(&self.payer, &self.hangup)
    }
}

/// About what a page takes in memory.
pub(super) fn page_bytes(page: &Page) -> usize {
    page.entries.iter().map(|entry| entry.value.len() + ENTRY_BYTES).sum()
}

impl Failure {
    /// 429 and 503 promise that nothing has changed, which a call of several writes may not keep.
    fn after_write(self) -> Self {
        match self.problem.status {
            429 | 503 => {
                let cause = self.code();
                let detail =
                    format!("the call was partly done when it failed ({cause}); send it again");
                Self::new(ErrorCode::OutcomeUnknown, detail)
            }
            _ => self,
        }
    }
}
