//! Signed groups. Every entry that a gateway sends is checked against the owner's public key.

mod watch;
mod write;

use std::fmt;
use std::time::Duration;

use keyquay_protocol::json::{self, GroupReply};
use keyquay_protocol::{Grant, GroupRecord, Key, MAX_PAGE_ENTRIES, PublicKey, Signature, Value};
pub use write::Evicted;

use crate::encryption::{Place, Purpose};
use crate::gateways::keep_asking;
use crate::request::{Gateway, Request};
use crate::signed::unix_time;
use crate::{Client, Error, Feed};

/// A set of entries, one for each writer whom its owner has admitted. Clones are cheap.
///
/// ```no_run
/// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
/// use std::time::Duration;
///
/// use keyquay_client::generate_signing_key;
///
/// let (owner, device) = (generate_signing_key(), generate_signing_key());
/// let fleet = client.group(owner.public_key(), "fleet");
/// let grant = fleet.grant(&owner, device.public_key(), Duration::from_secs(7 * 86_400))?;
///
/// // On the device:
/// fleet.put(&device, &grant, "10.0.0.7", Duration::from_secs(600)).await?;
///
/// // Anywhere, knowing only the owner's public key:
/// let mut entries = fleet.entries();
/// while let Some(entry) = entries.next().await.transpose()? {
///     println!("{} is at {:?}", entry.writer, entry.value);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Group {
    client: Client,
    owner: PublicKey,
    place: Place,
}

/// A value that is known to be signed by a writer whom the group's owner admitted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupEntry {
    /// Who signed it.
    pub writer: PublicKey,
    /// The value.
    pub value: Value,
    /// Its sequence number. The higher replaces the lower.
    pub seq: u64,
    /// The end of its life, in Unix seconds.
    pub expires_at: u64,
    /// The writer's signature of the entry as it is stored.
    pub signature: Signature,
    /// What admits the writer.
    pub grant: Grant,
    /// No majority of the group's replicas could be reached. In a watch this is never set.
    pub degraded: bool,
}

/// Checked entries, and the writer after whom the next page starts.
type Page = (Vec<GroupEntry>, Option<PublicKey>);

impl Client {
    /// The group that `owner` has under `key`. This sends nothing.
    pub fn group(&self, owner: PublicKey, key: impl Into<Key>) -> Group {
        Group { client: self.clone(), owner, place: self.place(key) }
    }
}

impl Group {
    /// All the entries, in order of writer. A gateway that sends a forgery is passed over, and an
    /// entry that has expired by this machine's clock is left out.
    pub fn entries(&self) -> Feed<GroupEntry> {
        let group = self.clone();
        Feed::paged(None, move |cursor| {
            let group = group.clone();
            async move {
                let (entries, next) = group.page(cursor, |request| request).await?;
                Ok((entries, next.map(Some)))
            }
        })
    }

    /// The first entries, as soon as there are `count`, which is at most 1000. When `patience` runs
    /// out, gives those that are there.
    pub async fn wait_for(
        &self,
        count: usize,
        patience: Duration,
    ) -> Result<Vec<GroupEntry>, Error> {
        let ask_until = |deadline| async move {
            let wait = |request: Request| request.with("min", count).waiting_until(deadline);
            let (mut entries, mut cursor) = self.page(None, wait).await?;
            // A page of large values ends early.
            while cursor.is_some() && entries.len() < count {
                let (more, next) = self.page(cursor, |request| request).await?;
                entries.extend(more);
                cursor = next;
            }
            Ok(entries)
        };
        keep_asking(patience, ask_until, |entries| entries.len() >= count).await
    }

    async fn page(
        &self,
        after: Option<PublicKey>,
        refine: impl FnOnce(Request) -> Request,
    ) -> Result<Page, Error> {
        let request = Request::read(self.path("groups"), self.client.consistency);
        let request = &refine(request.with("limit", MAX_PAGE_ENTRIES).with_some("cursor", after));
        let page = self.client.with_failover(|gateway| async move {
            let reply: GroupReply = gateway.fetch(request, self.client.timeout).await?;
            let (mut entries, mut last) = (Vec::new(), after);
            for entry in reply.entries {
                // Or a gateway could give a writer two entries, or go round for ever.
                if last.replace(entry.writer) >= Some(entry.writer) {
                    return Err(gateway.bad_reply("its entries are not in order of writer"));
                }
                let entry = self.check(gateway, entry)?.filter(GroupEntry::is_live);
                entries.extend(entry.map(|entry| GroupEntry { degraded: reply.degraded, ..entry }));
            }
            Ok((entries, last.filter(|_| reply.cursor.is_some() && last != after)))
        });
        page.await
    }

    /// `None` if it is authentic, but was not encrypted with this client's secret.
    fn check(
        &self,
        gateway: &Gateway,
        entry: json::GroupEntry,
    ) -> Result<Option<GroupEntry>, Error> {
        let record = entry.in_group(self.owner, self.place.key);
        if !record.is_authentic() || record.check_limits().is_err() {
            return Err(gateway.forged());
        }
        gateway.check_clock(record.expires_at)?;
        Ok(self.open(record))
    }

    fn open(&self, record: GroupRecord) -> Option<GroupEntry> {
        let GroupRecord { owner, key, writer, seq, expires_at, value, signature, grant } = record;
        let grant = grant.map(|(signature, expires_at)| Grant {
            owner,
            key,
            writer,
            expires_at,
            signature,
        })?;
        let value = self.place.open(Purpose::Group(writer), value?)?;
        Some(GroupEntry { writer, value, seq, expires_at, signature, grant, degraded: false })
    }

    fn path(&self, route: &str) -> String {
        format!("{route}/{}/{}", self.owner, self.place.key)
    }
}

impl GroupEntry {
    fn is_live(&self) -> bool {
        self.expires_at > unix_time().as_secs()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("owner", &self.owner).finish_non_exhaustive()
    }
}
