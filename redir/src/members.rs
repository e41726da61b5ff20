//! Listing a namespace in id order, a page at a time, by stepping from successor to successor.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use keyquay_protocol::{Address, Invalid, Key};

use crate::geometry::{self, FIRST_KEY};
use crate::survey::Survey;
use crate::{Error, Member, Table, Tree, member};

/// A page of a namespace's members.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Members {
    /// The members, in id order.
    pub members: Vec<Member>,
    /// Where the next page starts, or `None` at the end.
    pub cursor: Option<MembersCursor>,
    /// The table could not vouch for all that was read, so a member may have been missed.
    pub degraded: bool,
}

/// A place in the list of members. It can be written as text that is safe in a URL, and read back.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MembersCursor {
    id: Key,
    address: Address,
}

impl MembersCursor {
    fn at(member: &Member) -> Self {
        Self { id: member.id, address: member.address.clone() }
    }
}

impl fmt::Display for MembersCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(member::encode(self.id, &self.address)))
    }
}

impl FromStr for MembersCursor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed = Invalid::Malformed { field: "cursor", expected: "from an earlier page" };
        let place = hex::decode(text).ok().and_then(|bytes| member::decode(&bytes));
        place.map(|(id, address)| Self { id, address }).ok_or(malformed)
    }
}

impl Tree {
    /// Lists up to `limit` members (at least one), from the start or from `cursor`. A page ends
    /// early if it would take too many gets, so go on until there is no cursor.
    pub async fn members<T: Table>(
        &self,
        table: &T,
        cursor: Option<&MembersCursor>,
        limit: usize,
    ) -> Result<Members, Error<T::Error>> {
        let limit = limit.max(1);
        let mut survey = Survey::new(self, table);
        let mut level = self.likeliest_level();
        let mut members = Vec::new();
        let mut next = Some(cursor.map_or(FIRST_KEY, |cursor| cursor.id));

        // One member beyond the limit tells whether there is another page.
        while let Some(from) = next.filter(|_| members.len() <= limit) {
            level = match survey.walk(level, from).await {
                Err(Error::Flooded) if !members.is_empty() => break,
                walked => walked?,
            };
            let id = survey.seen.at_or_above(from);
            if let Some(id) = id {
                let mut sharing = survey.members(id);
                sharing.retain(|member| Some(&MembersCursor::at(member)) > cursor);
                // A page may end among them, and only their addresses keep one order.
                sharing.sort_by(|a, b| a.address.cmp(&b.address));
                members.append(&mut sharing);
            }
            next = id.and_then(geometry::after);
        }

        let more = next.is_some() || members.len() > limit;
        members.truncate(limit);
        let cursor = members.last().filter(|_| more).map(MembersCursor::at);
        members.sort_by_key(|member| (member.id, Reverse(member.ttl)));
        Ok(Members { members, cursor, degraded: survey.degraded })
    }
}
