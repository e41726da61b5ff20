//! Leaving. Only a member puts its own entries, so once it has removed them it is gone.

use std::collections::BTreeSet;
use std::time::Duration;

use keyquay_protocol::{Key, Secret, Ttl};

use crate::geometry::{Level, Span};
use crate::pointer::Pointer;
use crate::roster::{Claim, until_refresh};
use crate::survey::Survey;
use crate::writer::Writer;
use crate::{Error, Registration, Table, Tree};

impl Tree {
    /// Leaves the namespace. Gives `false`, having changed nothing, if no such member joined with
    /// the hash of `secret`.
    pub async fn leave<T: Table>(
        &self,
        table: &T,
        member: &Registration,
        secret: &Secret,
    ) -> Result<bool, Error<T::Error>> {
        let (id, claim) = (member.id(), member.claim(Some(secret.digest())));
        let mut survey = Survey::new(self, table);
        let (held_at, last) = survey.find(0, id, &claim).await?;
        let Some(life) = survey.seen.life_of(id, &claim) else { return Ok(false) };

        let mut writer = Writer::new(table);
        if let Ok(ttl) = Ttl::try_from(life) {
            for level in (0..last).rev() {
                if let Some(ids) = survey.unmarked_members(level, id, life) {
                    writer.point(self.node_key(level, id), Pointer::Down(ids), ttl).await?;
                }
            }
        }
        // From the top down, so that joiners do not find this member lacking.
        for level in held_at {
            writer.remove(self.node_key(level, id), member.value(), secret).await?;
        }
        Ok(true)
    }

    /// Whether `member` is at the bottom or below it, as it is from the first write of its join.
    pub(crate) async fn holds<T: Table>(
        &self,
        table: &T,
        member: &Registration,
        secret: &Secret,
    ) -> Result<bool, Error<T::Error>> {
        let (mut survey, claim) = (Survey::new(self, table), member.claim(Some(secret.digest())));
        Ok(!survey.find(self.geometry.bottom(), member.id(), &claim).await?.0.is_empty())
    }
}

impl<T: Table> Survey<'_, T> {
    /// The levels from `first` on that hold a claim, and the level down to which none was skipped.
    async fn find(
        &mut self,
        first: Level,
        id: Key,
        claim: &Claim,
    ) -> Result<(Vec<Level>, Level), Error<T::Error>> {
        let geometry = self.tree.geometry;
        let (mut held_at, mut last, mut to_read) = (Vec::new(), first, BTreeSet::from([first]));
        while let Some(level) = to_read.pop_first() {
            let node = self.fetch(level, id).await?;
            held_at.extend(node.members.life_of(id, claim).map(|_| level));
            to_read.extend(node.overflows_of(id).map(|(deeper, _)| deeper));
            // Plain ReDiR may have put it below the bottom.
            let goes_on = level < geometry.bottom() || !node.members.is_empty();
            if level == last && goes_on && level < geometry.deepest() {
                last += 1;
                to_read.insert(last);
            }
        }
        Ok((held_at, last))
    }

    /// The span of the other members in the interval of `id`, if the tree node at `level` neither
    /// holds nor points to one of them. Plain ReDiR puts no pointers, and counts on the members at
    /// an interval's ends to lead to the rest, so one that leaves must put a pointer in its place.
    fn unmarked_members(&self, level: Level, id: Key, time: Duration) -> Option<Span> {
        let (node, interval) = (self.fetched(level, id), self.tree.geometry.interval(level, id));
        let others: Vec<_> =
            self.seen.claims(interval).filter(|(other, ..)| *other != id).collect();
        let (absent, times): (Vec<_>, Vec<_>) = (others.iter())
            .map(|(id, claim, life)| (*id, claim, until_refresh(*life).min(time)))
            .filter_map(|(id, claim, time)| {
                (!node.members.keeps(id, claim, time)).then_some((id, time))
            })
            .unzip();

        let mut pointers: Vec<_> = node.pointers_lasting(times.into_iter().max()?).collect();
        pointers.sort_by_key(|ids| ids.start());
        let mut pointers = pointers.into_iter().peekable();
        let is_any_unmarked = absent.iter().any(|other| {
            while pointers.next_if(|ids| ids.end() < other).is_some() {}
            !pointers.peek().is_some_and(|ids| ids.contains(other))
        });
        is_any_unmarked.then_some(others.first()?.0..=others.last()?.0)
    }
}
