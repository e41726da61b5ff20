//! Who owns each slice of the keys. Every node works this out alike, from the member list alone.
//!
//! Each member has a few points on the circle, which follow from its id. From all of them at once
//! it spreads clockwise, at a speed that follows its capacity, and takes a seat in each slice that
//! has one for it. It stops when it has a little over its share. A member's spreading hardly
//! depends on the others', so a join or a departure moves little but that member's own slices.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use keyquay_protocol::{Digest, NodeId};

use super::Site;
use super::shares::{Shares, WHOLE_SLICE};
use crate::model::{SLICES, leading_u64};

/// More would move less at each change, but cut the circle into more ranges.
const POINTS: u8 = 16;

/// How much more than its share a member may take. Less would move more at each change.
const SLACK_PERCENT: u64 = 10;

/// A point's place within its slice is counted in so many parts.
const SLICE_PARTS: u64 = 1 << 16;

/// For each slice its owners, as indexes into `members`, the root first.
pub(super) fn lay_out(members: &[(NodeId, Site)], replicas: usize) -> Vec<Vec<usize>> {
    let copies = replicas.min(members.len());
    let Shares { slices: shares, zone_of, zones_needed, zones_everywhere } =
        Shares::new(members, copies);
    let owners = spread(members, &shares, copies, |member, _, seated| {
        // The last seats are kept for the zones that the slice still lacks.
        let zones = || seated.iter().chain([&member]).map(|it| zone_of[*it]);
        let is_first = |(seat, zone): &(usize, usize)| !zones().take(*seat).any(|it| it == *zone);
        let too_few = zones_needed.saturating_sub(zones().enumerate().filter(is_first).count());
        let absent = zones_everywhere.iter().filter(|zone| !zones().any(|it| it == **zone));
        too_few.max(absent.count()) < copies - seated.len()
    });

    // The root admits a slice's writes, so that work is shared in the same way.
    let mut root_shares = vec![0; members.len()];
    owners.iter().flatten().for_each(|owner| root_shares[*owner] += WHOLE_SLICE / copies as u64);
    let roots =
        spread(members, &root_shares, copies.min(1), |it, slice, _| owners[slice].contains(&it));
    let with_root = |(mut owners, root): (Vec<usize>, Vec<usize>)| {
        owners.sort_unstable_by_key(|owner| (!root.contains(owner), *owner));
        owners
    };
    owners.into_iter().zip(roots).map(with_root).collect()
}

/// Fills `seats` in every slice. `may_sit` is given a member, a slice, and those who sit there.
/// Its refusals must be final, so that a member can pass over those slices at once.
fn spread(
    members: &[(NodeId, Site)],
    shares: &[u64],
    seats: usize,
    may_sit: impl Fn(usize, usize, &[usize]) -> bool,
) -> Vec<Vec<usize>> {
    let mut seated = vec![Vec::new(); SLICES];
    let mut vacant = seats * SLICES;
    let allowed = |share: &u64| (share * (100 + SLACK_PERCENT)).div_ceil(100 * WHOLE_SLICE);
    let within_share: Vec<u64> = shares.iter().map(allowed).collect();
    let points: Vec<(usize, u64)> = members
        .iter()
        .enumerate()
        .flat_map(|(member, (id, _))| (0..POINTS).map(move |number| (member, point(*id, number))))
        .collect();
    let pace = |(_, site): &(NodeId, Site)| (1 << 96) / u128::from(site.capacity_bytes.max(1));
    let paces: Vec<u128> = members.iter().map(pace).collect();
    let arrival = |(member, place): (usize, u64), step: u64| {
        u128::from(step * SLICE_PARTS + SLICE_PARTS - place % SLICE_PARTS) * paces[member]
    };

    // A seat may be left that nobody within their share can take. Then anybody may.
    for mut quota in [within_share, vec![u64::MAX; members.len()]] {
        let starts = points.iter().map(|point| Reverse((arrival(*point, 0), *point, 0)));
        let mut fronts: BinaryHeap<_> = starts.collect();
        while vacant > 0
            && let Some(Reverse((_, point @ (member, place), step))) = fronts.pop()
        {
            let slice_at = |step: u64| (place / SLICE_PARTS + step) as usize % SLICES;
            let has_seat = |slice: usize, taken: &[usize]| {
                taken.len() < seats && !taken.contains(&member) && may_sit(member, slice, taken)
            };
            if quota[member] == 0 {
                continue;
            } else if has_seat(slice_at(step), &seated[slice_at(step)]) {
                seated[slice_at(step)].push(member);
                (quota[member], vacant) = (quota[member] - 1, vacant - 1);
            }
            let next = (step + 1..SLICES as u64)
                .find(|it| has_seat(slice_at(*it), &seated[slice_at(*it)]));
            fronts.extend(next.map(|step| Reverse((arrival(point, step), point, step))));
        }
    }
    seated
}

fn point(id: NodeId, number: u8) -> u64 {
    let hash = Digest::of([id.as_bytes(), &[number][..]].concat());
    leading_u64(hash.as_bytes()) % (SLICES as u64 * SLICE_PARTS)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::Config;

    use super::*;
    use crate::model::tests::seeded;

    fn members(sites: impl IntoIterator<Item = (u64, &'static str)>) -> Vec<(NodeId, Site)> {
        let member = |(number, (capacity_bytes, zone)): (usize, (u64, &str))| {
            let id = NodeId::from_bytes(*Digest::of(number.to_string()).as_bytes());
            (id, Site { capacity_bytes, zone: zone.to_owned() })
        };
        sites.into_iter().enumerate().map(member).collect()
    }

    fn slices_of(layout: &[Vec<usize>], member: usize) -> usize {
        layout.iter().filter(|owners| owners.contains(&member)).count()
    }

    /// The most that any member owns, over what its capacity calls for.
    fn fullest(members: &[(NodeId, Site)]) -> f64 {
        let layout = lay_out(members, 3);
        let total: u64 = members.iter().map(|(_, site)| site.capacity_bytes).sum();
        let load = |(member, (_, site)): (usize, &(NodeId, Site))| {
            (slices_of(&layout, member) as u64 * total) as f64
                / (3 * SLICES as u64 * site.capacity_bytes) as f64
        };
        members.iter().enumerate().map(load).fold(0.0, f64::max)
    }

    #[test]
    fn each_members_share_follows_its_capacity() {
        for size in [6, 12, 50, 249] {
            let even = (0..size).map(|_| (1 << 30, ""));
            let mixed = (0..size).map(|number| ((1 + number as u64 % 2) << 30, ""));
            let zoned = (0..size - size % 3).map(|number| (1 << 30, ["a", "b", "c"][number % 3]));
            for members in [members(even), members(mixed), members(zoned)] {
                let most = if size < 50 { 1.11 } else { 1.25 };
                let fullest = fullest(&members);
                assert!(fullest <= most, "{fullest} of {size}");
            }
        }
    }

    #[test]
    fn a_join_or_a_departure_moves_little_more_than_that_members_share() {
        for size in [5, 12, 50] {
            let members = members((0..=size).map(|_| (1 << 30, "")));
            let (before, after) = (lay_out(&members[..size], 3), lay_out(&members, 3));
            let gained = |(before, after): (&Vec<usize>, &Vec<usize>)| {
                after.iter().filter(|owner| !before.contains(owner)).count()
            };
            let moved: usize = before.iter().zip(&after).map(gained).sum();
            assert!(2 * moved < 3 * slices_of(&after, size), "{moved} of {size}");
        }
    }

    /// Members that laid the keys out differently would refuse each other's every request.
    #[test]
    fn the_layout_is_the_same_in_every_release() {
        let layout = lay_out(&members((0..9).map(|it| (1 + it as u64, ["a", "b", ""][it % 3]))), 3);
        let owners: Vec<u8> = layout.into_iter().flatten().map(|owner| owner as u8).collect();
        assert_eq!(Digest::of(owners).to_string(), "82262c193bf9ad8909c52057737538cfe159de06");
    }

    proptest! {
        #![proptest_config(Config { cases: 24, ..seeded() })]

        #[test]
        fn every_slice_has_its_copies_in_as_many_zones_as_there_are(
            sites in vec((prop_oneof![1..9u64, any::<u64>()], 0..4usize), 1..10),
            replicas in 1..6usize,
        ) {
            let members = members(sites.iter().map(|(size, it)| (*size, ["a", "b", "c", "d"][*it])));
            let zones: BTreeSet<usize> = sites.iter().map(|(_, zone)| *zone).collect();
            for owners in lay_out(&members, replicas) {
                prop_assert_eq!(BTreeSet::from_iter(&owners).len(), replicas.min(members.len()));
                let used: BTreeSet<usize> = owners.iter().map(|owner| sites[*owner].1).collect();
                prop_assert_eq!(used.len(), zones.len().min(replicas));
            }
        }
    }

    #[test]
    fn naming_a_zone_on_one_member_after_another_burdens_none_of_them() {
        for named in 0..=6 {
            for names in [["a", "a", "a"], ["a", "b", "c"]] {
                let sites = (0..6).map(|it| (1 << 30, if it < named { names[it % 3] } else { "" }));
                let fullest = fullest(&members(sites));
                assert!(fullest <= 1.15, "{fullest} with {named} in {names:?}");
            }
        }
    }
}
