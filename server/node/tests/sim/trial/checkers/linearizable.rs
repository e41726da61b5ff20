//! Whether what clients were told about one claim is linearizable. The tests of real processes
//! share this file.
//!
//! A library searches for an order, in a time that is exponential in how many requests overlap. So
//! it is spared what follows from the history itself: which requests of unknown outcome happened,
//! which reads say nothing new, and that holdings come in the order of their fences.

use std::time::Duration;

use todc_utils::{Action, History, Specification, WGLChecker};

/// One request. Its times are true ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Exchange {
    pub start: Duration,
    pub end: Duration,
    pub request: Request,
    pub answer: Answer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    Claim { secret: u64, value: u64, ttl: Duration, fence: Option<u64> },
    Release { secret: u64 },
    Read,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Granted {
        fence: u64,
    },
    /// To a read, or as the refusal of a claim.
    Held {
        value: u64,
        fence: u64,
    },
    Free,
    Lost,
    Released(bool),
    /// It may take effect at any time, or never.
    Unknown,
}

/// Refusals that promise no change are to be left out.
pub(crate) fn is_linearizable(exchanges: &[Exchange]) -> bool {
    let mut steps: Vec<Step> = exchanges.iter().filter_map(|it| resolve(it, exchanges)).collect();
    let all = steps.clone();
    steps.retain(|step| !is_implied(&step.exchange, &all));
    // At equal times calls come first, so that the two count as overlapping.
    let mut edges = Vec::new();
    for (client, step) in steps.iter().enumerate() {
        let (start, end) = between_other_holdings(&step.exchange, &all);
        if start > end {
            return false;
        }
        edges.extend([(start, false, client), (end, true, client)]);
    }
    edges.sort_unstable();
    let actions = edges.into_iter().map(|(_, is_end, client)| {
        (client, if is_end { Action::Response } else { Action::Call }(steps[client].clone()))
    });
    steps.is_empty()
        || WGLChecker::<Claim>::is_linearizable(History::from_actions(actions.collect()))
}

#[derive(Debug, Clone)]
struct Step {
    exchange: Exchange,
    /// For a claim: from then on, a release whose outcome is unknown may have ended it.
    maybe_released_at: Duration,
    /// For a release: a claim whose outcome is unknown may have taken the key unseen.
    maybe_claimed: bool,
}

/// A claim of unknown outcome happened if its value was seen, and otherwise need not have.
fn resolve(exchange: &Exchange, all: &[Exchange]) -> Option<Step> {
    let mut step =
        Step { exchange: exchange.clone(), maybe_released_at: Duration::MAX, maybe_claimed: false };
    let unknown = || all.iter().filter(|it| it.answer == Answer::Unknown);
    match exchange.request {
        Request::Claim { secret, value, .. } => {
            let releases = unknown().filter(|it| it.request == Request::Release { secret });
            step.maybe_released_at = releases.map(|it| it.start).min().unwrap_or(Duration::MAX);
            if exchange.answer == Answer::Unknown {
                let sightings = all.iter().filter_map(|it| match it.answer {
                    Answer::Held { value: seen, fence } if seen == value => Some((it.end, fence)),
                    _ => None,
                });
                let (end, fence) = sightings.min()?;
                (step.exchange.end, step.exchange.answer) = (end, Answer::Granted { fence });
            }
        }
        Request::Release { secret } => {
            step.maybe_claimed = unknown().any(|it| {
                matches!(it.request, Request::Claim { secret: own, fence: None, .. } if own == secret)
            });
        }
        Request::Read => {}
    }
    (step.exchange.answer != Answer::Unknown).then_some(step)
}

/// Whether an exchange that changed nothing is true in any order that explains the others.
fn is_implied(exchange: &Exchange, all: &[Step]) -> bool {
    let mut others = all.iter().map(|step| &step.exchange);
    let was_granted = |secret| {
        others.clone().any(|it| match (it.request, it.answer) {
            (Request::Claim { secret: own, .. }, Answer::Granted { .. }) => own == secret,
            _ => false,
        })
    };
    match (exchange.request, exchange.answer) {
        (Request::Claim { secret, .. } | Request::Release { secret }, _) if was_granted(secret) => {
            false
        }
        (_, Answer::Lost | Answer::Released(false)) => true,
        // A value is there for one stretch of time, so its first and last sightings imply the rest.
        (_, Answer::Held { .. }) => {
            // A gateway that wakes from a pause answers many at one instant, so ties must be broken.
            let same = others.filter(|it| it.answer == exchange.answer);
            let (first, last) =
                (same.clone().min_by_key(|it| it.end), same.max_by_key(|it| it.start));
            ![first, last].contains(&Some(exchange))
        }
        (_, Answer::Free) => others.any(|it| {
            it.answer == Answer::Free && exchange.start < it.start && it.end <= exchange.end
        }),
        _ => false,
    }
}

/// The part of an exchange's time that is after all lower fences, and before all higher ones.
fn between_other_holdings(exchange: &Exchange, all: &[Step]) -> (Duration, Duration) {
    let fence = |exchange: &Exchange| match exchange.answer {
        Answer::Granted { fence } | Answer::Held { fence, .. } => Some(fence),
        _ => None,
    };
    let others = all.iter().map(|step| &step.exchange);
    others.fold((exchange.start, exchange.end), |(start, end), other| {
        match fence(other).zip(fence(exchange)) {
            Some((theirs, ours)) if theirs < ours => (start.max(other.start), end),
            Some((theirs, ours)) if theirs > ours => (start, end.min(other.end)),
            _ => (start, end),
        }
    })
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Claim {
    holding: Option<Holding>,
    last_fence: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Holding {
    secret: u64,
    value: u64,
    /// Nobody may find the key free before this, unless it is released.
    safe_until: Duration,
}

impl Specification for Claim {
    type State = Self;
    type Operation = Step;

    fn init() -> Self {
        Self::default()
    }

    fn apply(step: &Step, state: &Self) -> (bool, Self) {
        let Exchange { start, end, request, answer } = step.exchange;
        let may_be_free = state.holding.is_none_or(|holding| holding.safe_until <= end);
        let freed = Self { holding: None, ..*state };
        let held_by = |secret| state.holding.filter(|holding| holding.secret == secret);
        let is_shown = |value, fence| {
            state.holding.is_some_and(|it| it.value == value) && fence == state.last_fence
        };
        match (request, answer) {
            (Request::Claim { secret, value, ttl, fence: asked }, Answer::Granted { fence }) => {
                let renewed = held_by(secret).filter(|_| fence == state.last_fence);
                let is_taken = asked.is_none() && may_be_free && fence > state.last_fence;
                let safe_until = (start + ttl).max(renewed.map_or(start, |it| it.safe_until));
                let safe_until = safe_until.min(step.maybe_released_at);
                let holding = Some(Holding { secret, value, safe_until });
                let is_renewed = renewed.is_some() && asked.is_none_or(|asked| asked == fence);
                (is_renewed || is_taken, Self { holding, last_fence: fence })
            }
            (Request::Claim { secret, fence: None, .. }, Answer::Held { value, fence }) => {
                (is_shown(value, fence) && held_by(secret).is_none(), *state)
            }
            (Request::Claim { secret, fence: Some(fence), .. }, Answer::Lost) => {
                let is_current = held_by(secret).is_some() && fence == state.last_fence;
                if is_current { (may_be_free, freed) } else { (true, *state) }
            }
            (Request::Release { secret }, Answer::Released(true)) => {
                (held_by(secret).is_some() || (step.maybe_claimed && may_be_free), freed)
            }
            (Request::Release { secret }, Answer::Released(false)) => {
                if held_by(secret).is_some() {
                    (may_be_free, freed)
                } else {
                    (true, *state)
                }
            }
            (Request::Read, Answer::Held { value, fence }) => (is_shown(value, fence), *state),
            (Request::Read, Answer::Free) => (may_be_free, freed),
            _ => (false, *state),
        }
    }
}
