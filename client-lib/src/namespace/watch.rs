//! A namespace's joins and leaves, as a gateway streams them.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use futures_util::stream;
use keyquay_protocol::{Invalid, json};
use keyquay_redir::{Registration, Tracker};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Namespace;
use crate::events::RawEvent;
use crate::reconnect::Subject;
use crate::request::Gateway;
use crate::{Error, Feed};

/// Something that happened to a watched namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemberEvent {
    /// The namespace has a member that it did not have.
    Join(Registration),
    /// The members that were there at the start have all been reported. It comes once.
    Ready,
    /// A member has left, or its time has run out.
    Leave(Registration),
}

impl Namespace {
    /// Follows the namespace: its members as [`MemberEvent::Join`], then [`MemberEvent::Ready`],
    /// then each change. It reconnects as [`Client::watch`](crate::Client::watch) does.
    ///
    /// ```no_run
    /// # async fn f(cache: keyquay_client::Namespace) -> Result<(), keyquay_client::Error> {
    /// use keyquay_client::MemberEvent;
    ///
    /// let mut watch = cache.watch();
    /// while let Some(event) = watch.next().await {
    ///     match event {
    ///         Ok(MemberEvent::Join(member)) => println!("hello, {}", member.address()),
    ///         Ok(MemberEvent::Leave(member)) => println!("bye, {}", member.address()),
    ///         Ok(_) => {}
    ///         Err(error) => eprintln!("{error}"),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch(&self) -> Feed<MemberEvent> {
        match self.path_at_gateway() {
            Ok(path) => self.client.follow(format!("{path}/watch"), Reported::default()),
            Err(invalid) => Feed::new(stream::iter([Err(invalid.into())])),
        }
    }

    fn path_at_gateway(&self) -> Result<String, Invalid> {
        let name = self.tree.namespace().as_str();
        if !self.tree.has_usual_branching() {
            let expected = "10 to watch a namespace, since a gateway does that";
            return Err(Invalid::Malformed { field: "branching", expected });
        }
        // However these are spelt, a URL takes them for steps in its path.
        if name == "." || name == ".." {
            return Err(Invalid::Malformed { field: "namespace", expected: "other than . and .." });
        }
        Ok(format!("namespaces/{}", utf8_percent_encode(name, NON_ALPHANUMERIC)))
    }
}

#[derive(Default)]
struct Reported {
    members: BTreeSet<Registration>,
    is_ready: bool,
    pending: VecDeque<MemberEvent>,
}

impl Subject for Reported {
    type Event = MemberEvent;
    type Item = Registration;

    const LIMIT: (usize, &'static str) = (Tracker::MAX_MEMBERS, "members");

    fn read(&self, gateway: &Gateway, event: &RawEvent) -> Result<Option<MemberEvent>, Error> {
        let kind = match &event.name[..] {
            b"join" => MemberEvent::Join,
            b"leave" => MemberEvent::Leave,
            _ => return Ok(None),
        };
        let json::MemberEvent { id, address } = gateway.parse(&event.data)?;
        Ok(Some(kind(Registration::new(address, Some(id)))))
    }

    fn added_by(event: MemberEvent) -> Option<Registration> {
        if let MemberEvent::Join(member) = event { Some(member) } else { None }
    }

    fn report(&mut self, event: MemberEvent) {
        let is_news = match &event {
            MemberEvent::Join(member) => self.members.insert(member.clone()),
            MemberEvent::Ready => !mem::replace(&mut self.is_ready, true),
            MemberEvent::Leave(member) => self.members.remove(member),
        };
        self.pending.extend(is_news.then_some(event));
    }

    /// Joins go first, so that a namespace whose members were replaced is not seen to be empty.
    fn catch_up(&mut self, current: Vec<Registration>) {
        let old = mem::replace(&mut self.members, current.into_iter().collect());
        self.pending.extend(self.members.difference(&old).cloned().map(MemberEvent::Join));
        self.pending.extend(old.difference(&self.members).cloned().map(MemberEvent::Leave));
        self.report(MemberEvent::Ready);
    }

    fn next_pending(&mut self) -> Option<MemberEvent> {
        self.pending.pop_front()
    }

    fn count(&self) -> usize {
        self.members.len()
    }
}
