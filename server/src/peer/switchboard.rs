//! Makes and takes connections, and decides which of them become links.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, future};
use keyquay_protocol::NodeId;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::greeting::{Greeted, Hello, Identity, Terms, within};
use super::link::Link;
use super::links::{Job, Links};
use super::refusal::{Failure, RefusalLog};
use super::tls::{ClusterSecret, Tls};
use super::{Endpoint, connection};
use crate::resolve::Resolver;

/// Time for TCP to try twice. It waits ever longer after that, where a new dial starts afresh.
const CONNECT_TIME: Duration = Duration::from_secs(2);

/// How long a node has to show that it still runs, when another arrives with its id.
const ORIGINAL_TIME: Duration = Duration::from_secs(2);

/// Connections that have yet to prove anything. One more pushes out the oldest, so that idle ones
/// cannot keep a member out.
const MAX_STRANGERS: usize = 128;

/// The part of the network that needs the node, which in turn needs the [`Links`] to be opened.
pub(crate) struct Switchboard<E: Endpoint> {
    links: Arc<Links<E>>,
    jobs: mpsc::UnboundedReceiver<Job<E::Reply>>,
    tls: Tls,
    terms: Terms,
}

/// What the switchboard's tasks share.
struct Exchange<E: Endpoint> {
    endpoint: E,
    links: Arc<Links<E>>,
    tls: Tls,
    hello: Hello,
    refusals: RefusalLog,
    resolver: Resolver,
}

impl<E: Endpoint> Switchboard<E> {
    /// The queues to all the members may take `queue_bytes` between them.
    pub(crate) fn new(
        (secret, other_secret): (&ClusterSecret, Option<&ClusterSecret>),
        terms: Terms,
        queue_bytes: usize,
    ) -> anyhow::Result<Self> {
        let (sender, jobs) = mpsc::unbounded_channel();
        Ok(Self {
            links: Arc::new(Links::new(sender, queue_bytes)),
            jobs,
            tls: Tls::new(secret, other_secret)?,
            terms,
        })
    }

    pub(crate) fn links(&self) -> Arc<Links<E>> {
        Arc::clone(&self.links)
    }

    /// Never returns. Dropping the future closes every connection.
    pub(crate) async fn run(self, endpoint: E, listener: TcpListener) {
        let Self { links, mut jobs, tls, terms } = self;
        let hello = Hello::new(endpoint.id(), terms);
        let (refusals, resolver) = (RefusalLog::new(), Resolver::new(Duration::ZERO));
        let exchange = Arc::new(Exchange { endpoint, links, tls, hello, refusals, resolver });
        let (mut tasks, mut greetings) = (JoinSet::new(), JoinSet::new());
        let mut strangers = VecDeque::<AbortHandle>::new();
        loop {
            tokio::select! {
                (socket, from) = accept(&listener) => {
                    strangers.retain(|stranger| !stranger.is_finished());
                    if strangers.len() >= MAX_STRANGERS {
                        strangers.pop_front().iter().for_each(AbortHandle::abort);
                    }
                    strangers.push_back(greetings.spawn(exchange.clone().greet(socket, from)));
                }
                Some(greeting) = greetings.join_next() => {
                    if let Ok(Some((greeted, from))) = greeting {
                        tasks.spawn(exchange.clone().take_call(greeted, from));
                    }
                }
                Some(job) = jobs.recv() => drop(tasks.spawn(exchange.clone().run(job))),
                Some(_) = tasks.join_next() => {}
            }
        }
    }
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                // Most likely out of file descriptors, which trying again at once would not cure.
                tracing::debug!(%error, "cannot accept a peer");
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

impl<E: Endpoint> Exchange<E> {
    /// The connection, unless it failed or only asked who is here.
    async fn greet(
        self: Arc<Self>,
        socket: TcpStream,
        from: SocketAddr,
    ) -> Option<(Greeted, SocketAddr)> {
        let greeted = Greeted::exchange_hellos(self.tls.accept(socket), self.hello).await;
        let greeted = greeted.inspect_err(|failure| self.refusals.record(from, failure)).ok()?;
        greeted.hello.calling.map(|_| (greeted, from))
    }

    async fn take_call(self: Arc<Self>, mut greeted: Greeted, from: SocketAddr) {
        if self.vet(&mut greeted, from, None).await.is_ok() {
            let is_preferred = greeted.hello.identity.id < self.hello.identity.id;
            self.carry(greeted, is_preferred).await;
        }
    }

    async fn run(self: Arc<Self>, job: Job<E::Reply>) {
        match job {
            Job::Dial { member, address, link } => self.make_call(member, address, link).await,
            Job::Discover { address, found } => {
                let mut ids: Vec<_> =
                    self.who_is_at(&address).await.iter().map(|who| who.id).collect();
                ids.sort();
                ids.dedup();
                found.send(ids).ok();
            }
        }
    }

    async fn make_call(&self, member: NodeId, address: String, link: Arc<Link<E::Reply>>) {
        match self.reach(member, &address).await {
            Ok(greeted) => self.carry(greeted, self.hello.identity.id < member).await,
            Err(failure) => {
                self.links.last_refusal.note(&failure);
                self.links.give_up(member, address, &link, failure.rest());
            }
        }
    }

    /// Of two connections made at once, the one that the lower id dialled `is_preferred`.
    async fn carry(&self, Greeted { frames, hello }: Greeted, is_preferred: bool) {
        let link = self.links.attach(hello.identity, is_preferred);
        connection::run(&self.endpoint, &self.links, hello.identity.id, link, frames).await;
    }

    /// Dials all that `address` stands for at once, and keeps the first at which `member` answers.
    async fn reach(&self, member: NodeId, address: &str) -> Result<Greeted, Failure> {
        let sockets = self.resolver.resolve(address).await;
        let dials = sockets.into_iter().map(|socket| async move {
            self.dial(socket, Some(member)).await.map(|greeted| (greeted, socket))
        });
        let mut dials: FuturesUnordered<_> = dials.collect();
        let mut failure = Failure::Broken(ErrorKind::NotFound.into());
        while let Some(outcome) = dials.next().await {
            match outcome {
                Ok((mut greeted, socket)) => {
                    drop(dials);
                    return self.vet(&mut greeted, socket, Some(address)).await.map(|()| greeted);
                }
                Err(this) => failure = std::cmp::max_by_key(failure, this, Failure::rest),
            }
        }
        Err(failure)
    }

    async fn who_is_at(&self, address: &str) -> Vec<Identity> {
        let sockets = self.resolver.resolve(address).await;
        let dials =
            future::join_all(sockets.into_iter().map(|socket| self.dial(socket, None))).await;
        dials
            .iter()
            .filter_map(|it| it.as_ref().err())
            .for_each(|it| self.links.last_refusal.note(it));
        dials.into_iter().flatten().map(|greeted| greeted.hello.identity).collect()
    }

    async fn dial(&self, to: SocketAddr, calling: Option<NodeId>) -> Result<Greeted, Failure> {
        let handshake =
            async { self.tls.connect(within(CONNECT_TIME, TcpStream::connect(to)).await?).await };
        let greeted = Greeted::exchange_hellos(handshake, Hello { calling, ..self.hello }).await;
        greeted.inspect_err(|failure| self.refusals.record(to, failure))
    }

    /// Agrees with the other end that neither is a copy. `dialled` is where we found it, if we did.
    async fn vet(
        &self,
        greeted: &mut Greeted,
        socket: SocketAddr,
        dialled: Option<&str>,
    ) -> Result<(), Failure> {
        let original = self.another_answers_as(greeted.hello.identity, dialled);
        let is_copy = timeout(ORIGINAL_TIME, original).await.unwrap_or(false);
        let outcome = greeted.exchange_verdicts(is_copy).await;
        outcome.inspect_err(|failure| self.refusals.record(socket, failure))
    }

    /// A copy looks just like a restart, except that the original still answers: on its connection
    /// to us, or at the address that the ring has for it.
    async fn another_answers_as(&self, newcomer: Identity, dialled: Option<&str>) -> bool {
        match self.links.open_link(newcomer.id) {
            Some((_, known)) if known == newcomer => return false,
            Some((link, _)) if link.ping().await => return true,
            _ => {}
        }
        let address = self.endpoint.address_of(newcomer.id);
        let Some(address) = address.filter(|address| Some(address.as_str()) != dialled) else {
            return false;
        };
        self.who_is_at(&address).await.iter().any(|who| who.id == newcomer.id && *who != newcomer)
    }
}
