//! Time, and the checks that several kinds of test make of a model.

use std::time::Duration;

use keyquay_redir::{Key, Member, MembersCursor};
use rand::seq::SliceRandom as _;

use crate::id;
use crate::model::Model;
use crate::table::run;

pub(crate) const REFRESH_INTERVAL: Duration = Duration::from_secs(20);

impl Model {
    pub(crate) fn pass(&self, time: Duration) {
        self.table.state().now += time;
    }

    pub(crate) fn refresh_each(&mut self) {
        let mut ids: Vec<_> = self.members.keys().copied().collect();
        ids.shuffle(&mut self.rng);
        ids.into_iter().for_each(|id| self.join(id));
    }

    /// Pages through the whole namespace, passing each cursor through its text.
    pub(crate) fn list(&self, limit: usize) -> Vec<Member> {
        let (mut members, mut cursor) = (Vec::new(), None::<MembersCursor>);
        loop {
            let page =
                run(self.tree().members(&self.table, cursor.as_ref(), limit)).expect("a page");
            assert!(page.members.len() <= limit);
            assert!(!page.members.is_empty() || cursor.is_none(), "a cursor led to nothing");
            members.extend(page.members);
            cursor = page.cursor.map(|cursor| cursor.to_string().parse().expect("a cursor"));
            if cursor.is_none() {
                return members;
            }
        }
    }

    /// Every member is listed, and a lookup from any level does not pass it by. Others, such as
    /// crashed members, may be found too.
    #[track_caller]
    pub(crate) fn assert_all_found(&self, when: &str) {
        let listed: Vec<_> = self.list(1000).into_iter().map(|member| member.id).collect();
        for member in self.members.keys() {
            assert!(listed.contains(member), "{member} is not listed {when}");
            // Just below an id, a lookup cannot stop early for having met the key itself.
            let key = id(&member.as_bytes()[..19]);
            for level in [0, 1, 2, 3, 4, 7, u8::MAX] {
                let found = self.found(level, key);
                let is_right = found.is_some_and(|found| (key..=*member).contains(&found));
                assert!(is_right, "{member} is not found from level {level} {when}");
            }
        }
    }

    /// The members are found, and nobody else.
    #[track_caller]
    pub(crate) fn assert_exact(&mut self, when: &str) {
        self.assert_all_found(when);
        assert_eq!(self.list(1000).len(), self.members.len(), "{when}");
        assert_eq!(self.wrong_of(10), 0, "{when}");
    }

    fn found(&self, level: u8, key: Key) -> Option<Key> {
        let found = run(self.tree().starting_at(level).lookup(&self.table, key, 0));
        found.expect("the tree is not flooded").map(|found| found.member.id)
    }

    /// Whether no member's entry is left, expired or not.
    pub(crate) fn holds_no_member(&self) -> bool {
        self.table.state().keys.values().flatten().all(|((value, _), _)| value[0] != 1)
    }
}
