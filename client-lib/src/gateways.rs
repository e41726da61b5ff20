//! Failover and retries: which gateway to ask next, and how long to pause first.
//!
//! Every request but a room's message is safe to send twice, so writes are retried like reads.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::TryFutureExt as _;
use reqwest::Url;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

use crate::clock::Skew;
use crate::request::{FOR_EVER, Gateway, Request};
use crate::{Client, Error};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The least time between two waiting gets, should a gateway keep answering them early.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Gateways {
    pub(crate) list: Vec<Gateway>,
    /// The index of the one that last answered.
    preferred: AtomicUsize,
}

impl Gateways {
    pub(crate) fn new(urls: &[Url], http: &reqwest::Client) -> Self {
        let gateway = |url: &Url| Gateway {
            url: url.as_str().trim_end_matches('/').to_owned(),
            http: http.clone(),
            socket: Default::default(),
            skew: Skew::default(),
        };
        Self { list: urls.iter().map(gateway).collect(), preferred: AtomicUsize::new(0) }
    }

    pub(crate) fn preferred(&self) -> &Gateway {
        &self.list[self.preferred.load(Ordering::Relaxed)]
    }

    /// Has the next call start with another gateway than `failed`.
    pub(crate) fn pass_over(&self, failed: &Gateway) {
        let index = self.preferred.load(Ordering::Relaxed);
        if self.list[index].url == failed.url {
            self.preferred.store((index + 1) % self.list.len(), Ordering::Relaxed);
        }
    }
}

/// Remembers whether any attempt at a write has ended without a clear answer, so that a later
/// refusal is not taken to mean that nothing was written.
#[derive(Default)]
pub(crate) struct Attempts(AtomicBool);

impl Attempts {
    pub(crate) fn may_have_written(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// What to report if the last attempt ended in `error`.
    pub(crate) fn ending_in(&self, error: Error) -> Error {
        if self.may_have_written() { error.after_possible_write() } else { error }
    }
}

impl Client {
    /// Gets the reply to `request` from whichever gateway will give one.
    pub(crate) async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        let attempts = Attempts::default();
        self.call_noting(&attempts, request).await.map_err(|error| attempts.ending_in(error))
    }

    /// The same, for a caller that needs to know what became of the earlier attempts.
    pub(crate) async fn call_noting<T: DeserializeOwned>(
        &self,
        attempts: &Attempts,
        request: Request,
    ) -> Result<T, Error> {
        let note = |error: &Error| {
            attempts.0.fetch_or(request.is_write() && error.may_have_written(), Ordering::Relaxed);
        };
        self.with_failover(|gateway| gateway.fetch(&request, self.timeout).inspect_err(note)).await
    }

    /// Makes `attempt` at one gateway after another, until it succeeds or it is no use going on.
    pub(crate) async fn with_failover<'a, T, F: Future<Output = Result<T, Error>>>(
        &'a self,
        attempt: impl Fn(&'a Gateway) -> F,
    ) -> Result<T, Error> {
        let Gateways { list, preferred } = &*self.gateways;
        let first = preferred.load(Ordering::Relaxed);
        // Each gateway still worth asking, with the time before which it must not be asked.
        let mut pending: Vec<_> =
            (first..list.len()).chain(0..first).map(|index| (index, Instant::now())).collect();
        let mut failure: Option<Error> = None;

        for round in 0..=self.retries {
            let mut remaining = Vec::new();
            let mut throttled_until = Instant::now();
            for (index, not_before) in pending {
                let now = Instant::now();
                if not_before.max(throttled_until) > now {
                    remaining.push((index, not_before.max(throttled_until)));
                    continue;
                }
                let error = match attempt(&list[index]).await {
                    Err(error) if error.is_transient() || is_fault_of_gateway(&error) => error,
                    answer => {
                        preferred.store(index, Ordering::Relaxed);
                        return answer;
                    }
                };
                let not_before = Instant::now() + error.retry_after().unwrap_or_default();
                if error.is_transient() {
                    remaining.push((index, not_before));
                }
                if error.is_throttling() {
                    throttled_until = not_before;
                    remaining.iter_mut().for_each(|(_, at)| *at = not_before.max(*at));
                }
                failure = Some(match failure {
                    Some(earlier) => earlier.or_more_telling(error),
                    None => error,
                });
            }

            pending = remaining;
            let soonest = pending.iter().map(|(_, not_before)| *not_before).min();
            match soonest.map(|at| at.saturating_duration_since(Instant::now())) {
                Some(asked) if asked <= self.timeout && round < self.retries => {
                    sleep(asked + backoff(round)).await;
                }
                _ => break,
            }
        }
        Err(failure.expect("there is a gateway, and the first round asks it"))
    }
}

fn is_fault_of_gateway(error: &Error) -> bool {
    matches!(error, Error::BadReply { .. } | Error::Forged { .. })
}

/// A pause that doubles with `failures`, and is random so that clients do not return together.
pub(crate) fn backoff(failures: u32) -> Duration {
    let mean = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures)).min(LONGEST_PAUSE);
    mean.mul_f64(rand::random_range(0.5..1.5))
}

/// Repeats a waiting get until its answer `is_awaited` or `patience` has run out. One is not
/// enough: a gateway holds it for under a minute, and lets it go early when shutting down.
pub(crate) async fn keep_asking<T, F: Future<Output = Result<T, Error>>>(
    patience: Duration,
    ask_until: impl Fn(Instant) -> F,
    is_awaited: impl Fn(&T) -> bool,
) -> Result<T, Error> {
    let deadline = Instant::now() + patience.min(FOR_EVER);
    loop {
        let asked_at = Instant::now();
        let answer = ask_until(deadline).await?;
        if is_awaited(&answer) || Instant::now() >= deadline {
            return Ok(answer);
        }
        sleep_until(deadline.min(asked_at + POLL_INTERVAL)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use keyquay_protocol::{ErrorCode, Problem};

    use super::*;

    fn client_of(hosts: &str) -> Client {
        Client::builder()
            .gateways(hosts.chars().map(|host| format!("http://{host}")))
            .build()
            .unwrap()
    }

    fn refusal(code: ErrorCode, retry_after_secs: Option<u64>) -> Result<(), Error> {
        let retry_after = retry_after_secs.map(Duration::from_secs);
        Err(Error::Refused { problem: Problem::new(code, "no"), retry_after })
    }

    /// Runs one call whose attempts end as `script` says, given the host and the attempt's number.
    /// Gives the hosts that were asked, when each was, and the outcome.
    async fn trace(
        client: &Client,
        script: impl Fn(char, usize) -> Result<(), Error>,
    ) -> (String, Vec<Duration>, Result<(), Error>) {
        let (start, attempts) = (Instant::now(), RefCell::new(Vec::new()));
        let attempt = |gateway: &Gateway| {
            let host = gateway.url.chars().last().unwrap();
            attempts.borrow_mut().push((host, start.elapsed()));
            std::future::ready(script(host, attempts.borrow().len()))
        };
        let outcome = client.with_failover(attempt).await;
        let (hosts, times) = attempts.into_inner().into_iter().unzip();
        (hosts, times, outcome)
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_fails_over_without_a_pause_and_the_next_starts_where_it_succeeded() {
        let client = client_of("abc");
        let only = |up| {
            move |host, _| match host == up {
                true => Ok(()),
                false => refusal(ErrorCode::Unavailable, Some(1)),
            }
        };
        let (hosts, times, _) = trace(&client, only('c')).await;
        assert_eq!((&*hosts, times[2]), ("abc", Duration::ZERO));
        assert_eq!(trace(&client, only('a')).await.0, "ca");
    }

    #[tokio::test(start_paused = true)]
    async fn retries_are_counted_and_their_pauses_grow_and_vary() {
        let failing = |_, _| refusal(ErrorCode::OutcomeUnknown, None);
        let (hosts, times, outcome) = trace(&client_of("ab"), failing).await;
        assert_eq!(hosts, "abababab");
        assert!(outcome.is_err());
        assert!(times[6] - times[4] > times[2], "{times:?}");
        assert!((0..8).any(|_| backoff(0) != backoff(0)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_to_slow_down_is_not_dodged_at_another_gateway() {
        let script = |host, attempt| match (host, attempt) {
            ('a', _) => refusal(ErrorCode::OutcomeUnknown, None),
            (_, 2) => refusal(ErrorCode::OverCapacity, Some(7)),
            _ => Ok(()),
        };
        let (hosts, times, _) = trace(&client_of("abc"), script).await;
        assert_eq!(hosts, "abab");
        assert!(times[2] >= Duration::from_secs(7), "{times:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_gateway_is_left_alone_for_as_long_as_it_asks_while_others_are_retried() {
        let script = |host, _| refusal(ErrorCode::Unavailable, (host == 'a').then_some(60));
        assert_eq!(trace(&client_of("ab"), script).await.0, "abbbb");
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_longer_than_the_time_out_is_left_to_the_caller() {
        let script = |_, _| refusal(ErrorCode::OverCapacity, Some(600));
        let (hosts, _, outcome) = trace(&client_of("ab"), script).await;
        assert_eq!(hosts, "a");
        assert_eq!(outcome.unwrap_err().retry_after(), Some(Duration::from_secs(600)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_that_would_not_change_is_not_retried() {
        let script = |_, _| refusal(ErrorCode::Unauthorized, None);
        assert_eq!(trace(&client_of("ab"), script).await.0, "a");
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_may_have_been_stored_is_not_reported_as_not_stored() {
        let script = |_, attempt| match attempt {
            1 => refusal(ErrorCode::OutcomeUnknown, None),
            _ => refusal(ErrorCode::Unavailable, Some(1)),
        };
        let (_, _, outcome) = trace(&client_of("a"), script).await;
        assert_eq!(outcome.unwrap_err().code(), Some(ErrorCode::OutcomeUnknown));
    }
}
