//! Whether what was seen of each value can be explained by the writes with its key and secret.
//!
//! A value's expiry is set once, by one put. So the expiry that it is shown with tells which put
//! it came from.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::time::Duration;

use keyquay_node::Timestamp;

use super::Promise::*;
use super::{CLOCK_ERROR, SKEW, Verdict};
use crate::trial::history::{Get, History, Interval, Name, Outcome, Reply, Scope, Verb, Write};
use crate::trial::workload::is_immutable;

/// How long past its TTL, counted from the ring's recovery, a value put by fast clocks may live.
pub(crate) const FAST_LIFE_MARGIN: Duration = Duration::from_secs(5);

/// By how much a clock can have been fast without its stamps looking wrong afterwards.
const UNNOTICED_ERROR: Duration = Duration::from_secs(16);

/// The writes with one key and secret. No others bear on their values.
struct Group<'a> {
    history: &'a History,
    puts: Vec<Put<'a>>,
    /// Removes and replaces.
    removes: Vec<&'a Write>,
    /// A wrong clock has had a hand in the stamps, which then may not say when a write was made.
    has_odd_stamps: bool,
}

struct Put<'a> {
    write: &'a Write,
    /// When its life ends, as nearly as a client can tell.
    expiry: Interval,
    /// Since when a majority is known to have it, because it was acknowledged or shown.
    settled_at: Timestamp,
}

/// What one answer showed of one entry.
#[derive(Debug, Clone, Copy)]
struct Sighting<'a> {
    name: Name,
    during: Interval,
    /// When the value was to expire, if it was there.
    expiry: Option<Interval>,
    /// The write whose reply this is.
    reply_to: Option<&'a Write>,
}

impl Verdict {
    pub(super) fn judge_values(&mut self, history: &History) {
        let mut groups = BTreeMap::<(u64, u64), Group>::new();
        for write in &history.writes {
            let id = (write.name.key, write.name.secret);
            groups.entry(id).or_insert_with(|| Group::new(history)).add(write);
        }
        let is_sure = |get: &Get| {
            get.scope != Scope::Degraded && history.wrong_clocks_at(get.during).is_none()
        };
        for get in &history.gets {
            for (name, _) in &get.values {
                let group = groups.entry((name.key, name.secret));
                let group = group.or_insert_with(|| Group::new(history));
                if is_sure(get) && history.had_room(get.during) {
                    group.settle(Sighting::in_get(get, *name));
                }
            }
        }

        for get in &history.gets {
            for (name, _) in &get.values {
                let (group, seen) =
                    (&groups[&(name.key, name.secret)], Sighting::in_get(get, *name));
                // A wrong clock shows a life as it reckons it, which then tells nothing of the put.
                let always = Interval { start: Timestamp::ZERO, end: Timestamp::NEVER };
                let expiry = history.wrong_clocks_at(get.during).map(|_| always).or(seen.expiry);
                self.judge_origin(group, Sighting { expiry, ..seen });
                if is_sure(get) {
                    self.judge_what_is_shown(group, seen);
                }
            }
            if is_sure(get) && get.scope == Scope::Whole {
                for group in groups.range((get.key, 0)..(get.key + 1, 0)).map(|(_, group)| group) {
                    for put in &group.puts {
                        self.judge_survival(group, put, Sighting::in_get(get, put.write.name));
                    }
                    self.judge_replaces(group, get);
                }
            }
        }
        for write in history.writes.iter().filter(|it| history.wrong_clocks_at(it.during).is_none())
        {
            self.judge_reply(&groups[&(write.name.key, write.name.secret)], write);
        }
    }

    /// This much holds even for a degraded answer, and by any clock.
    fn judge_origin(&mut self, group: &Group, seen: Sighting) {
        let promise = if group.origins(seen).next().is_some() {
            RefusedWritesNeverAppear
        } else if group.puts_before(seen).next().is_some() {
            NothingOutlivesItsTtl
        } else {
            NothingInvented
        };
        self.demand(promise, group.sources(seen).next().is_some(), || group.evidence(seen));
        if seen.reply_to.is_none() && group.history.wrong_clocks_at(seen.during).is_none() {
            let is_in_date = |put: &Put| {
                // A life that began by a fast clock is counted afresh by each node that is given it.
                let recovered = group.history.troubles.last().map_or(Timestamp::NEVER, |it| it.end);
                !group.history.was_fast(put.write.during)
                    // Nothing can shorten the life of an immutable record.
                    || is_immutable(seen.name.key)
                    || seen.during.start <= recovered + put.write.ttl + FAST_LIFE_MARGIN
            };
            let holds = seen.expiry.is_some_and(|it| it.end + CLOCK_ERROR > seen.during.start)
                && group.sources(seen).map(is_in_date).max().unwrap_or(true);
            self.demand(NothingOutlivesItsTtl, holds, || group.evidence(seen));
        }
    }

    fn judge_what_is_shown(&mut self, group: &Group, seen: Sighting) {
        let is_removed = |put: &Put| group.is_removed(put, seen);
        if group.sources(seen).map(is_removed).min() == Some(true) {
            let was_put_again = group.puts_before(seen).any(|put| {
                put.write.outcome != Outcome::Refused
                    && !is_removed(put)
                    && put.expiry.end > seen.during.start
            });
            let promise = match seen.reply_to {
                Some(_) => RepliesAreTrue,
                None if was_put_again => NothingOutlivesItsTtl,
                None => RemovedStaysRemoved,
            };
            self.demand(promise, false, || group.evidence(seen));
        }
    }

    fn judge_survival(&mut self, group: &Group, put: &Put, seen: Sighting) {
        let is_shown = seen.expiry.is_some_and(|expiry| !expiry.precedes(put.expiry));
        if is_shown || !put.is_due(seen.during) || group.seemed_over(put) {
            return;
        }
        let promise = match group.undoers(put, seen).map(|it| it.outcome != Outcome::Refused).max()
        {
            Some(true) => return,
            Some(false) => RefusedWritesNeverAppear,
            None if seen.reply_to.is_some() => RepliesAreTrue,
            None => PutsSurvive,
        };
        self.demand(promise, false, || {
            format!("{:?} is lost: {}", put.write, group.evidence(seen))
        });
    }

    /// Replaces excuse each other's loss, so they are also judged together.
    fn judge_replaces(&mut self, group: &Group, get: &Get) {
        let is_done = |write: &Write| {
            write.verb == Verb::Replace
                && group.is_binding(write)
                && write.during.precedes(get.during)
        };
        let seen = |put: &Put| Sighting::in_get(get, put.write.name);
        let done = || group.puts.iter().filter(|put| is_done(put.write));
        let Some(last) = done().max_by_key(|put| put.write.during.start) else { return };

        let stays = |put: &&Put| {
            // By its rival's clock, a value that is about to expire may have been gone already.
            seen(put).expiry.is_some_and(|expiry| expiry.end > get.during.start + CLOCK_ERROR)
                && group.sources(seen(put)).all(|source| is_done(source.write))
        };
        let at_most_one = done().filter(stays).map(|put| put.write.name).min()
            == done().filter(stays).map(|put| put.write.name).max();

        // Follow the last replace to those that may have beaten it, and so on.
        let mut winners = vec![last];
        let (mut next, mut at_least_one) = (0, false);
        while let Some(put) = winners.get(next).copied() {
            at_least_one |=
                seen(put).expiry.is_some() || !put.is_due(get.during) || group.seemed_over(put);
            for undoer in group.undoers(put, seen(put)).filter(|it| it.outcome != Outcome::Refused)
            {
                match done().find(|rival| std::ptr::eq(rival.write, undoer)) {
                    Some(rival) if winners.iter().any(|known| std::ptr::eq(*known, rival)) => {}
                    Some(rival) => winners.push(rival),
                    None => at_least_one = true,
                }
            }
            next += 1;
        }
        self.demand(OneReplaceStays, at_most_one && at_least_one, || {
            format!("{get:?}: {}", group.evidence(seen(last)))
        });
    }

    fn judge_reply(&mut self, group: &Group, write: &Write) {
        let Write { name, during, .. } = *write;
        let expiry = match write.reply {
            Reply::Nothing => return,
            // It is given in whole seconds.
            Reply::LivesFor(life) => Some(Interval {
                start: during.start + life - CLOCK_ERROR,
                end: during.end + life + Duration::from_secs(1) + CLOCK_ERROR,
            }),
            Reply::WasThere(was) => {
                was.then_some(Interval { start: during.start - CLOCK_ERROR, end: Timestamp::NEVER })
            }
            Reply::TurnedAway { blocked } => {
                let holds =
                    group.removes.iter().any(|remove| group.may_turn_away(remove, write, blocked));
                // A life that fast clocks gave is ended by a remove.
                let was_fast =
                    |put: &Put| put.write.name == name && group.history.was_fast(put.write.during);
                let holds = holds || (!blocked && group.puts.iter().any(was_fast));
                return self.demand(RepliesAreTrue, holds, || {
                    group.evidence(Sighting { name, during, expiry: None, reply_to: Some(write) })
                });
            }
        };
        let seen = Sighting { name, during, expiry, reply_to: Some(write) };
        if expiry.is_some() {
            let holds = group.sources(seen).next().is_some();
            self.demand(RepliesAreTrue, holds, || group.evidence(seen));
            self.judge_what_is_shown(group, seen);
        }
        for put in group.puts_before(seen) {
            self.judge_survival(group, put, seen);
        }
        if let Reply::LivesFor(life) = write.reply {
            self.demand(RepliesAreTrue, life >= write.ttl, || group.evidence(seen));
            let holds = !group.removes.iter().any(|remove| group.must_turn_away(remove, write));
            self.demand(RemovedStaysRemoved, holds, || group.evidence(seen));
        }
    }
}

impl Sighting<'_> {
    fn in_get(get: &Get, name: Name) -> Self {
        // A value that is refreshed between two pages is on both.
        let expiry = get.values.iter().rfind(|(shown, _)| *shown == name);
        let expiry = expiry.map(|(_, time)| Interval { start: *time, end: *time });
        Self { name, during: get.during, expiry, reply_to: None }
    }

    fn answers(&self, write: &Write) -> bool {
        self.reply_to.is_some_and(|own| std::ptr::eq(own, write))
    }
}

impl Put<'_> {
    /// Whether a request must find it, unless it has been removed.
    fn is_due(&self, during: Interval) -> bool {
        self.settled_at < during.start && self.expiry.start > during.end + CLOCK_ERROR
    }
}

impl<'a> Group<'a> {
    fn new(history: &'a History) -> Self {
        Self { history, puts: Vec::new(), removes: Vec::new(), has_odd_stamps: false }
    }

    fn add(&mut self, write: &'a Write) {
        let Write { during, ttl, .. } = *write;
        self.has_odd_stamps |= self.history.wrong_clocks_at(during).is_some();
        if write.verb != Verb::Put {
            self.removes.push(write);
        }
        if write.verb != Verb::Remove {
            let (start, end) = (during.start + ttl - CLOCK_ERROR, during.end + ttl + CLOCK_ERROR);
            let expiry = match self.history.wrong_clocks_at(during) {
                None => Interval { start, end },
                Some(wrong) if wrong.fast => Interval { start, end: Timestamp::NEVER },
                Some(_) => Interval { start: Timestamp::ZERO, end },
            };
            let is_settled = write.outcome == Outcome::Acknowledged;
            let settled_at = if is_settled { during.end } else { Timestamp::NEVER };
            self.puts.push(Put { write, expiry, settled_at });
        }
    }

    /// What has been shown is as good as acknowledged, unless an `rm` should have turned it away.
    fn settle(&mut self, seen: Sighting) {
        let is_blocked = |put: &Put| {
            let mut blocks =
                self.removes.iter().filter(|it| it.verb == Verb::Remove && !it.ttl.is_zero());
            blocks.any(|rm| {
                rm.name == put.write.name
                    && !put.write.during.precedes(rm.during)
                    && put.write.during.start <= reach(rm)
            })
        };
        if self.sources(seen).any(is_blocked) {
            return;
        }
        let mut sources = self.puts.iter_mut().filter(|put| is_source(put, seen));
        if let (Some(put), None) = (sources.next(), sources.next())
            && put.write.outcome == Outcome::Unknown
        {
            put.settled_at = put.settled_at.min(seen.during.end);
        }
    }

    fn puts_before(&self, seen: Sighting) -> impl Iterator<Item = &Put<'a>> {
        self.puts.iter().filter(move |put| was_put_before(put, seen))
    }

    /// The puts, refused or not, that would give the expiry that was seen.
    fn origins(&self, seen: Sighting) -> impl Iterator<Item = &Put<'a>> {
        self.puts.iter().filter(move |put| is_origin(put, seen))
    }

    fn sources(&self, seen: Sighting) -> impl Iterator<Item = &Put<'a>> {
        self.puts.iter().filter(move |put| is_source(put, seen))
    }

    /// Whether `remove` has surely ended the puts before it. By a fast clock, there were none.
    fn is_binding(&self, remove: &Write) -> bool {
        remove.outcome == Outcome::Acknowledged && !self.history.was_fast(remove.during)
    }

    fn is_removed(&self, put: &Put, seen: Sighting) -> bool {
        let expiry = seen.expiry.map_or(Timestamp::ZERO, |it| it.start.max(put.expiry.start));
        self.removes.iter().any(|remove| {
            let sets_the_life = seen.answers(remove) && remove.verb == Verb::Replace;
            aims_at(remove, put.write)
                && self.is_binding(remove)
                && put.settled_at < remove.during.start
                && (remove.during.precedes(seen.during) || sets_the_life)
                // By the remover's clock there may have been nothing left to remove.
                && remove.during.end + CLOCK_ERROR < expiry
        })
    }

    /// Whether the value was put again by fast clocks, by which this life had ended already. A put
    /// whose outcome is unknown may arrive at any time.
    fn seemed_over(&self, put: &Put) -> bool {
        self.puts.iter().any(|Put { write, .. }| {
            write.name == put.write.name
                && !std::ptr::eq(*write, put.write)
                && write.outcome != Outcome::Refused
                && self.history.was_fast(write.during)
                && (write.outcome == Outcome::Unknown || !write.during.precedes(put.write.during))
        })
    }

    /// The writes, refused or not, that would explain why `put` was not seen.
    fn undoers(&self, put: &Put, seen: Sighting) -> impl Iterator<Item = &'a Write> {
        self.removes.iter().copied().filter(move |remove| {
            aims_at(remove, put.write)
                && !seen.during.precedes(remove.during)
                && !(seen.answers(remove) && remove.verb == Verb::Remove)
                && match remove.outcome {
                    Outcome::Acknowledged => !remove.during.precedes(put.write.during),
                    _ => self.may_land_on(remove, put),
                }
        })
    }

    /// A remove may land late, but only on puts stamped in its time. A put that added no life has
    /// the stamp of the earlier one that did.
    fn may_land_on(&self, remove: &Write, put: &Put) -> bool {
        self.has_odd_stamps
            || self.puts.iter().any(|stamped| {
                stamped.write.name == put.write.name
                    && stamped.write.during.start <= reach(remove)
                    && !stamped.expiry.precedes(put.expiry)
            })
    }

    fn may_turn_away(&self, remove: &Write, put: &Write, blocked: bool) -> bool {
        let is_in_reach = match (self.has_odd_stamps, blocked) {
            (false, _) => put.during.start <= reach(remove),
            (true, true) => put.during.start <= reach(remove) + UNNOTICED_ERROR,
            // A root that has missed a stamp far ahead stamps below it.
            (true, false) => true,
        };
        aims_at(remove, put)
            && remove.outcome != Outcome::Refused
            && !put.during.precedes(remove.during)
            && is_in_reach
    }

    fn must_turn_away(&self, remove: &Write, put: &Write) -> bool {
        (remove.verb, remove.name, remove.outcome)
            == (Verb::Remove, put.name, Outcome::Acknowledged)
            && !self.has_odd_stamps
            && remove.during.precedes(put.during)
            && put.during.end + SKEW < remove.during.start + remove.ttl
    }

    fn evidence(&self, seen: Sighting) -> String {
        let puts = self.puts.iter().map(|put| put.write).filter(|put| put.verb == Verb::Put);
        let mut writes: Vec<&Write> = puts.chain(self.removes.iter().copied()).collect();
        writes.retain(|write| !seen.during.precedes(write.during));
        writes.sort_by_key(|write| write.during.start);
        let mut text = format!("{seen:?}, given");
        for Write { verb, name, during, ttl, outcome, reply } in writes {
            let value = name.value;
            write!(text, "\n  {during:?} {verb:?} {value} for {ttl:?}: {outcome:?}, {reply:?}")
                .unwrap();
        }
        text
    }
}

fn was_put_before(put: &Put, seen: Sighting) -> bool {
    put.write.name == seen.name && !seen.during.precedes(put.write.during)
}

fn is_origin(put: &Put, seen: Sighting) -> bool {
    was_put_before(put, seen) && seen.expiry.is_some_and(|expiry| expiry.overlaps(put.expiry))
}

fn is_source(put: &Put, seen: Sighting) -> bool {
    is_origin(put, seen) && put.write.outcome != Outcome::Refused
}

fn aims_at(remove: &Write, put: &Write) -> bool {
    (remove.name == put.name || remove.verb == Verb::Replace) && !std::ptr::eq(remove, put)
}

/// The latest start of a put that `remove` can outrank.
fn reach(remove: &Write) -> Timestamp {
    let block = if remove.verb == Verb::Remove { remove.ttl } else { Duration::ZERO };
    remove.during.end + block + SKEW
}
