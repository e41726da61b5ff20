//! Keeping something alive: a task that renews it three times a TTL, and the handle on that task.

use std::time::Duration;

use keyquay_protocol::{Key, Secret, SigningKey, Ttl, Value};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::gateways::backoff;
use crate::signed::unix_time;
use crate::stopwatch::Stopwatch;
use crate::{Client, Error, random_secret};

/// However short the TTL, a gateway gets this long to answer a renewal.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(2);

/// Something that expires unless it is renewed.
pub(crate) trait Renewable: Send + 'static {
    /// Puts it, or puts it again, and gives the life granted.
    fn renew(&mut self, client: &Client) -> impl Future<Output = Result<Duration, Error>> + Send;

    fn withdraw(self, client: &Client) -> impl Future<Output = Result<(), Error>> + Send;
}

/// Keeps a value alive. Dropping it stops the renewals and leaves the value to expire.
///
/// ```no_run
/// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
/// # let work = std::future::ready(());
/// let ttl = std::time::Duration::from_secs(60);
/// let mut lease = client.keep_alive("printers", "10.0.0.9:631", ttl).await?;
///
/// tokio::pin!(work);
/// loop {
///     tokio::select! {
///         () = &mut work => break,
///         error = lease.next_failure() => eprintln!("cannot renew: {error}"),
///     }
/// }
/// lease.release().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "the renewals stop when the lease is dropped"]
pub struct Lease {
    health: watch::Receiver<Health>,
    release: oneshot::Sender<()>,
    task: JoinHandle<Result<(), Error>>,
}

#[derive(Debug)]
struct Health {
    /// Started when the last renewal that succeeded was sent.
    renewed: Stopwatch,
    ttl: Duration,
    failure: Option<Error>,
}

impl Lease {
    /// Whether the last renewal that succeeded still holds. Time spent suspended counts.
    pub fn is_live(&self) -> bool {
        let health = self.health.borrow();
        health.renewed.elapsed() < health.ttl
    }

    /// Why the latest renewal failed, if it did.
    pub fn failure(&self) -> Option<Error> {
        self.health.borrow().failure.clone()
    }

    /// Waits for a renewal to fail. The lease goes on trying, even after the value has lapsed.
    /// Dropping the future loses nothing.
    pub async fn next_failure(&mut self) -> Error {
        while self.health.changed().await.is_ok() {
            if let Some(failure) = self.health.borrow_and_update().failure.clone() {
                return failure;
            }
        }
        // The runtime is shutting down, and no renewal is left to fail.
        std::future::pending().await
    }

    /// Stops the renewals and removes the value. If that fails, the value still expires.
    pub async fn release(self) -> Result<(), Error> {
        // If the task has gone, awaiting it tells why.
        let _ = self.release.send(());
        self.task.await.map_err(Error::setup)?
    }

    /// Puts `thing` for the first time, and then goes on renewing it.
    pub(crate) async fn start(client: &Client, mut thing: impl Renewable) -> Result<Self, Error> {
        let renewed = Stopwatch::start();
        let ttl = thing.renew(client).await?.max(Duration::from_secs(1));
        let (report, health) = watch::channel(Health { renewed, ttl, failure: None });
        let (release, released) = oneshot::channel();
        // A gateway that hangs must not use up the life that is left before another is tried.
        let timeout = client.timeout.min((ttl / 4).max(SHORTEST_TIMEOUT));
        let client = Client { timeout, ..client.clone() };
        let task = tokio::spawn(keep(client, thing, (renewed, ttl / 3), report, released));
        Ok(Self { health, release, task })
    }
}

/// A renewal is never cut short, or its put could land after the remove.
async fn keep(
    client: Client,
    mut thing: impl Renewable,
    (mut since, mut pause): (Stopwatch, Duration),
    report: watch::Sender<Health>,
    mut released: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let mut failures: u32 = 0;
    loop {
        tokio::select! {
            biased;
            asked = &mut released => return match asked {
                Ok(()) => thing.withdraw(&client).await,
                Err(_dropped) => Ok(()),
            },
            () = since.reaches(pause) => {}
        }
        since = Stopwatch::start();
        match thing.renew(&client).await {
            Ok(ttl) => {
                report.send_replace(Health { renewed: since, ttl, failure: None });
                // Hosts that were started together drift apart.
                let interval = ttl.max(Duration::from_secs(1)) / 3;
                pause = interval.mul_f64(rand::random_range(0.9..1.0));
                failures = 0;
            }
            Err(error) => {
                since = Stopwatch::start();
                pause = error.retry_after().unwrap_or_default() + backoff(failures);
                report.send_modify(|health| health.failure = Some(error));
                failures = failures.saturating_add(1);
            }
        }
    }
}

struct KeptValue {
    key: Key,
    value: Value,
    ttl: Ttl,
    secret: Secret,
}

impl Renewable for KeptValue {
    async fn renew(&mut self, client: &Client) -> Result<Duration, Error> {
        Ok(client.put_entry(self.key, &self.value, Some(self.secret.digest()), self.ttl).await?.ttl)
    }

    async fn withdraw(self, client: &Client) -> Result<(), Error> {
        client.remove(self.key, self.value, &self.secret).await.map(drop)
    }
}

struct KeptRecord {
    signing_key: SigningKey,
    key: Key,
    value: Value,
    ttl: Duration,
}

impl Renewable for KeptRecord {
    async fn renew(&mut self, client: &Client) -> Result<Duration, Error> {
        let signed = client.put_signed(&self.signing_key, self.key, &self.value, self.ttl).await?;
        Ok(Duration::from_secs(signed.expires_at).saturating_sub(unix_time()))
    }

    async fn withdraw(self, client: &Client) -> Result<(), Error> {
        client.remove_signed(&self.signing_key, self.key).await.map(drop)
    }
}

impl Client {
    /// Puts a value, under a secret of its own, and keeps it there until the [`Lease`] is released
    /// or dropped. If this program dies, the value goes within `ttl`.
    pub async fn keep_alive(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Lease, Error> {
        self.keep_removable(key, value, ttl, random_secret()).await
    }

    /// The same, under a secret of your choice.
    pub async fn keep_removable(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
        secret: Secret,
    ) -> Result<Lease, Error> {
        let (key, value, ttl) = (key.into(), Value::new(value)?, ttl.try_into()?);
        Lease::start(self, KeptValue { key, value, ttl, secret }).await
    }

    /// The same for a [signed record](Client::put_signed), which is signed anew at each renewal.
    pub async fn keep_signed(
        &self,
        signing_key: SigningKey,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Lease, Error> {
        let (key, value) = (key.into(), Value::new(value)?);
        Lease::start(self, KeptRecord { signing_key, key, value, ttl }).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

    use tokio::time::sleep;

    use super::*;

    const TTL: Duration = Duration::from_secs(60);

    /// Takes a second over each renewal.
    #[derive(Default)]
    struct Probe {
        is_failing: AtomicBool,
        renewals: AtomicUsize,
        withdrawn_after: AtomicUsize,
    }

    impl Renewable for Arc<Probe> {
        async fn renew(&mut self, _: &Client) -> Result<Duration, Error> {
            sleep(Duration::from_secs(1)).await;
            self.renewals.fetch_add(1, SeqCst);
            if self.is_failing.load(SeqCst) { Err(Error::Flooded) } else { Ok(TTL) }
        }

        async fn withdraw(self, _: &Client) -> Result<(), Error> {
            self.withdrawn_after.store(self.renewals.load(SeqCst), SeqCst);
            Ok(())
        }
    }

    async fn lease() -> (Lease, Arc<Probe>) {
        let probe = Arc::new(Probe::default());
        (Lease::start(&Client::new("http://unused").unwrap(), probe.clone()).await.unwrap(), probe)
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_reports_failures_lapses_and_recovers() {
        let (mut lease, probe) = lease().await;
        probe.is_failing.store(true, SeqCst);
        assert!(matches!(lease.next_failure().await, Error::Flooded));
        assert!(lease.is_live());
        sleep(TTL).await;
        assert!(!lease.is_live() && lease.failure().is_some());

        probe.is_failing.store(false, SeqCst);
        sleep(Duration::from_secs(10)).await;
        assert!(lease.is_live() && lease.failure().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_lapses_during_a_suspend_and_is_renewed_on_waking() {
        let (lease, probe) = lease().await;
        crate::stopwatch::suspend_for(TTL);
        assert!(!lease.is_live());
        sleep(Duration::from_secs(3)).await;
        assert!(lease.is_live() && probe.renewals.load(SeqCst) == 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_release_waits_for_the_renewal_in_flight() {
        let (lease, probe) = lease().await;
        sleep(Duration::from_millis(19_500)).await;
        assert_eq!(probe.renewals.load(SeqCst), 1);
        lease.release().await.unwrap();
        assert_eq!(probe.withdrawn_after.load(SeqCst), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_renews_three_times_a_ttl_until_it_is_dropped() {
        let (lease, probe) = lease().await;
        sleep(TTL + Duration::from_secs(5)).await;
        drop(lease);
        sleep(10 * TTL).await;
        assert_eq!((probe.renewals.load(SeqCst), probe.withdrawn_after.load(SeqCst)), (4, 0));
    }
}
