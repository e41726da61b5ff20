//! What the members' sizes and zones cost: disks that cannot be filled, and zones that must not fail.

use std::collections::BTreeMap;

use super::{Members, Replicas, View};
use crate::model::share;

impl View {
    /// The members of each zone that has a name.
    pub(crate) fn zones(&self) -> BTreeMap<String, Members> {
        let mut zones = BTreeMap::<String, Members>::new();
        self.ring.iter().for_each(|it| zones.entry(it.zone()).or_default().push(it.clone()));
        zones.remove("");
        zones
    }

    /// The zones without which some keys could not be served.
    pub(crate) fn vital_zones(&self) -> Vec<String> {
        let mut zones = self.zones();
        zones.retain(|_, members| {
            let is_outside = |id| members.iter().all(|member| member.id != id);
            let is_served = |range: Replicas| {
                let owners = range.owners();
                2 * owners.filter(|it| is_outside(it.id)).count() > range.owners().count()
            };
            2 * members.len() >= self.ring.len() || !self.ranges().all(is_served)
        });
        zones.into_keys().collect()
    }

    /// How much of the members' summed capacity is in use when the first of them is full.
    pub(crate) fn usable_share(&self) -> f64 {
        let (mut capacity, mut copies, mut bytes_a_copy) = (0.0, 0.0, f64::INFINITY);
        for (member, owned) in self.owners() {
            let Some(site) = member.site() else { return 1.0 };
            (capacity, copies) = (capacity + site.capacity_bytes as f64, copies + share(owned));
            bytes_a_copy = bytes_a_copy.min(site.capacity_bytes as f64 / share(owned));
        }
        (bytes_a_copy * copies / capacity).min(1.0)
    }
}
