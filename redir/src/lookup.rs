//! Finding a key's successor, and the members after it.

use std::collections::BTreeSet;
use std::iter;

use keyquay_protocol::{Key, json};

use crate::geometry::{self, FIRST_KEY};
use crate::survey::Survey;
use crate::{Error, Member, Table, Tree};

/// The answer to a lookup.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lookup {
    /// The member responsible for the key. Of several with one id, the latest to expire.
    pub member: Member,
    /// The members after it round the circle: as many as were asked for, or all that there are.
    pub successors: Vec<Member>,
    /// How many gets the lookup took.
    pub gets: usize,
    /// The table could not vouch for all that was read, so a member may have been missed.
    pub degraded: bool,
}

#[doc(hidden)]
impl From<Lookup> for json::LookupReply {
    fn from(Lookup { member, successors, gets, degraded }: Lookup) -> Self {
        let json::Member { id, address, ttl } = member.into();
        let successors = successors.into_iter().map(Into::into).collect();
        Self { id, address, ttl, successors, gets, degraded }
    }
}

impl Lookup {
    /// The responsible member and then its successors: the order in which to try them.
    pub fn in_order(&self) -> impl Iterator<Item = &Member> {
        iter::once(&self.member).chain(&self.successors)
    }
}

impl Tree {
    /// Finds the member responsible for `key`, and up to `successors` members after it to fall
    /// back on. Gives `None` if the namespace is empty.
    pub async fn lookup<T: Table>(
        &self,
        table: &T,
        key: Key,
        successors: usize,
    ) -> Result<Option<Lookup>, Error<T::Error>> {
        let mut survey = Survey::new(self, table);
        let mut level = survey.walk(self.likeliest_level(), key).await?;
        self.note_finish(level);

        let (mut members, mut passed, mut from) = (Vec::new(), BTreeSet::new(), key);
        loop {
            if survey.seen.at_or_above(from).is_none() {
                // The walk has reached the root, which is also the way round to the lowest member.
                from = FIRST_KEY;
                survey.walk(0, from).await?;
            }
            let Some(id) = survey.seen.at_or_above(from).filter(|id| passed.insert(*id)) else {
                break;
            };
            members.extend(survey.members(id));
            if members.len() > successors {
                break;
            }
            from = geometry::after(id).unwrap_or(FIRST_KEY);
            level = survey.walk(level, from).await?;
        }

        let mut members = members.into_iter();
        Ok(members.next().map(|member| Lookup {
            member,
            successors: members.take(successors).collect(),
            gets: survey.gets,
            degraded: survey.degraded,
        }))
    }
}
