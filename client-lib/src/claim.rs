//! Claims: taking a key, holding it, and seeing who has it.

use std::time::Duration;

use keyquay_protocol::json::{self, ClaimReply, ClaimRequest, ReleaseReply, ReleaseRequest};
use keyquay_protocol::{ErrorCode, Key, Problem, Secret, Ttl, Value};
use reqwest::Method;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::encryption::{Place, Purpose};
use crate::gateways::{backoff, keep_asking};
use crate::request::{Request, optional};
use crate::stopwatch::Stopwatch;
use crate::write::base64;
use crate::{Client, Consistency, Error, random_secret};

/// A claim is renewed once this share of its TTL has gone.
const RENEWALS_PER_TTL: u32 = 3;

/// With this share of its TTL left, a claim that has not been renewed counts as lost.
const NOTICE_SHARE: u32 = 6;

/// However short the TTL, a gateway gets this long to answer a renewal.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

/// Who has a claim.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// What the holder shows to others. To an encrypted client, a stranger's is `None`.
    pub value: Option<Value>,
    /// The number of this holding.
    pub fence: u64,
    /// The whole seconds that it had left. A key stays held for 4 more.
    pub ttl: Duration,
}

/// A key that this program holds, and renews in the background. Dropping it stops the renewals,
/// and leaves the claim to run out.
///
/// ```no_run
/// # async fn lead(fence: u64) {}
/// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
/// use std::time::Duration;
///
/// let ttl = Duration::from_secs(30);
/// let claim = client.wait_to_claim("leader", "10.0.0.7", ttl, Duration::MAX).await?;
/// tokio::select! {
///     () = lead(claim.fence()) => {}
///     error = claim.lost() => eprintln!("no longer the leader: {error}"),
/// }
/// claim.release().await?;
/// # Ok(()) }
/// ```
#[must_use = "the renewals stop when the claim is dropped"]
pub struct Claim {
    terms: Terms,
    fence: u64,
    /// The task that renews it ends when this is dropped.
    standing: watch::Receiver<Standing>,
}

/// What every request for one claim is made of.
#[derive(Clone)]
struct Terms {
    client: Client,
    place: Place,
    secret: Secret,
    ttl: Ttl,
}

#[derive(Debug, Clone)]
struct Standing {
    /// Started before the last request that succeeded was sent.
    since: Stopwatch,
    ttl: Duration,
    lost: Option<Error>,
}

impl Standing {
    fn notice_at(&self) -> Duration {
        self.ttl - self.ttl / NOTICE_SHARE
    }
}

impl Client {
    /// Takes `key`, and shows `value` to whoever asks who has it. If this program dies, the key is
    /// free soon after `ttl`. If someone else has it, this fails with [`ErrorCode::Claimed`].
    pub async fn claim(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Claim, Error> {
        self.wait_to_claim(key, value, ttl, Duration::ZERO).await
    }

    /// The same, but waits for the key to become free until `patience` runs out. See [`Claim`] for
    /// an example.
    pub async fn wait_to_claim(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
        patience: Duration,
    ) -> Result<Claim, Error> {
        let (client, place) = (self.with_consistency(Consistency::Quorum), self.place(key));
        let value = &place.seal(Purpose::Claim, value.as_ref())?;
        let terms = &Terms { client, place, secret: random_secret(), ttl: ttl.try_into()? };
        let is_taken = |error: &Error| error.code() == Some(ErrorCode::Claimed);
        let ask_until = |deadline| async move {
            let waiting = Some(deadline).filter(|_| !patience.is_zero());
            let mut answer = terms.ask(Some(value), None, waiting).await;
            // The TTL ran while the request waited.
            if answer.as_ref().is_ok_and(|(_, it)| it.since.elapsed() > it.ttl / RENEWALS_PER_TTL) {
                answer = terms.ask(Some(value), None, None).await;
            }
            match answer {
                Err(error) if !is_taken(&error) => Err(error),
                answer => Ok(answer),
            }
        };
        let (fence, standing) = keep_asking(patience, ask_until, Result::is_ok).await??;
        let (report, standing) = watch::channel(standing);
        tokio::spawn(terms.clone().keep(fence, report));
        Ok(Claim { terms: terms.clone(), fence, standing })
    }

    /// Says who has claimed `key`.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// let mut holder = client.holder("leader").await?;
    /// loop {
    ///     println!("the leader is {:?}", holder.as_ref().map(|holder| &holder.value));
    ///     let fence = holder.map(|holder| holder.fence);
    ///     holder = client.wait_for_holder("leader", fence, std::time::Duration::MAX).await?;
    /// }
    /// # }
    /// ```
    pub async fn holder(&self, key: impl Into<Key>) -> Result<Option<Holder>, Error> {
        self.fetch_holder(&self.place(key), |request| request).await
    }

    /// Says who has claimed `key` as soon as someone has or, given `after`, as soon as the holding
    /// with that fence is over. When `patience` runs out, says who has it then.
    pub async fn wait_for_holder(
        &self,
        key: impl Into<Key>,
        after: Option<u64>,
        patience: Duration,
    ) -> Result<Option<Holder>, Error> {
        let place = self.place(key);
        let ask_until = |deadline| {
            self.fetch_holder(&place, move |it| {
                it.with_some("after", after).waiting_until(deadline)
            })
        };
        let is_awaited = |holder: &Option<Holder>| holder.as_ref().map(|it| it.fence) != after;
        keep_asking(patience, ask_until, is_awaited).await
    }

    async fn fetch_holder(
        &self,
        place: &Place,
        refine: impl FnOnce(Request) -> Request,
    ) -> Result<Option<Holder>, Error> {
        let request = refine(Request::get(format!("claims/{}", place.key)));
        Ok(optional(self.call(request).await)?.map(|holder: json::Holder| Holder {
            value: place.open(Purpose::Claim, holder.value_base64),
            fence: holder.fence,
            ttl: Duration::from_secs(holder.ttl.into()),
        }))
    }
}

impl Claim {
    /// The number of this holding, which is higher than that of any before it. Pass it to whatever
    /// the claim guards, so that an earlier holder can be turned away.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// False from the moment that the claim is [lost](Self::lost). Time spent suspended counts.
    pub fn is_held(&self) -> bool {
        let standing = self.standing.borrow();
        standing.lost.is_none() && standing.since.elapsed() < standing.notice_at()
    }

    /// For how long nobody else can have the key. Once it is lost, this is the time to stop in.
    pub fn time_left(&self) -> Duration {
        let standing = self.standing.borrow();
        standing.ttl.saturating_sub(standing.since.elapsed())
    }

    /// Waits until the claim is lost, which is for good, and says why. If it cannot be renewed,
    /// that is a sixth of its TTL before anyone else could have it. Dropping the future loses nothing.
    pub async fn lost(&self) -> Error {
        let mut standing = self.standing.clone();
        let lost =
            standing.wait_for(|it| it.lost.is_some()).await.ok().and_then(|it| it.lost.clone());
        lost.unwrap_or_else(|| {
            claim_lost("the runtime that renews the claim has stopped".to_owned())
        })
    }

    /// Changes what others are shown of the holder.
    pub async fn set_value(&self, value: impl AsRef<[u8]>) -> Result<(), Error> {
        let value = self.terms.place.seal(Purpose::Claim, value.as_ref())?;
        self.terms.ask(Some(&value), Some(self.fence), None).await.map(drop)
    }

    /// Frees the key at once. If that fails, the claim still runs out.
    pub async fn release(self) -> Result<(), Error> {
        // A renewal that is on its way names its fence, so it cannot take the key again.
        drop(self.standing);
        let Terms { client, place, secret, .. } = self.terms;
        let body = ReleaseRequest { secret: None, secret_base64: Some(base64(secret.expose())) };
        let path = format!("release/{}", place.key);
        let request = Request::write(Method::POST, path, &body, client.consistency);
        client.call::<ReleaseReply>(request).await.map(drop)
    }
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Claim").field("fence", &self.fence).finish_non_exhaustive()
    }
}

impl Terms {
    /// Takes the key or renews it, and gives the fence.
    async fn ask(
        &self,
        value: Option<&Value>,
        fence: Option<u64>,
        wait_until: Option<Instant>,
    ) -> Result<(u64, Standing), Error> {
        let body = ClaimRequest {
            secret: None,
            secret_base64: Some(base64(self.secret.expose())),
            value: None,
            value_base64: value.map(|value| base64(value)),
            ttl: Some(self.ttl),
            fence,
        };
        let path = format!("claims/{}", self.place.key);
        let request = Request::write(Method::POST, path, &body, self.client.consistency);
        let request = wait_until.into_iter().fold(request, Request::waiting_until);
        let since = Stopwatch::start();
        // These two refusals tell the state of the key, whatever became of earlier attempts.
        let attempts = Default::default();
        let reply: ClaimReply =
            self.client.call_noting(&attempts, request).await.map_err(|error| {
                match error.code() {
                    Some(ErrorCode::Claimed | ErrorCode::ClaimLost) => error,
                    _ => attempts.ending_in(error),
                }
            })?;
        let ttl = Duration::from_secs(reply.ttl.min(self.ttl.as_secs()).into());
        Ok((reply.fence, Standing { since, ttl, lost: None }))
    }

    /// Renews the claim until it is lost, or nobody listens to `report`.
    async fn keep(mut self, fence: u64, report: watch::Sender<Standing>) {
        // A gateway that hangs must not use up the time that is left before another is tried.
        let notice = report.borrow().ttl / NOTICE_SHARE;
        self.client.timeout = self.client.timeout.min(notice.max(SHORTEST_TIMEOUT));
        self.client.retries = 0;
        loop {
            let (standing, mut failure) = (report.borrow().clone(), None);
            let renewal = async {
                standing.since.reaches(standing.ttl / RENEWALS_PER_TTL).await;
                self.renew(fence, notice, &mut failure).await
            };
            let renewed = tokio::select! {
                biased;
                () = report.closed() => return,
                () = standing.since.reaches(standing.notice_at()) => None,
                renewed = renewal => Some(renewed),
            };
            let (error, ttl) = match renewed {
                Some(Ok(standing)) => {
                    report.send_replace(standing);
                    continue;
                }
                Some(Err(over)) => (over, Duration::ZERO),
                None => {
                    let cause = failure.map(|error| format!(": {error}")).unwrap_or_default();
                    (claim_lost(format!("the claim was not renewed in time{cause}")), standing.ttl)
                }
            };
            report.send_replace(Standing { ttl, lost: Some(error), ..standing });
            return;
        }
    }

    /// Tries until it succeeds, or hears that the holding is over.
    async fn renew(
        &self,
        fence: u64,
        longest_pause: Duration,
        failure: &mut Option<Error>,
    ) -> Result<Standing, Error> {
        let mut failures = 0;
        loop {
            let error = match self.ask(None, Some(fence), None).await {
                Ok((_, standing)) => return Ok(standing),
                Err(error) if error.code() == Some(ErrorCode::ClaimLost) => return Err(error),
                Err(error) => failure.insert(error),
            };
            let pause = error.retry_after().unwrap_or_default() + backoff(failures);
            sleep(pause.min(longest_pause)).await;
            failures += 1;
        }
    }
}

fn claim_lost(detail: String) -> Error {
    Error::Refused { problem: Problem::new(ErrorCode::ClaimLost, detail), retry_after: None }
}
