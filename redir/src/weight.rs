//! One address under several ids, which evens out the members' shares of the keys.
//!
//! The ids are put in order and removed in reverse, so that those present are always the first few,
//! and a leave can find them without being told how many there are.

use futures_util::future::join_all;
use keyquay_protocol::{Address, Digest, Key, Secret, Ttl, Weight};

use crate::{Error, Registration, Table, Tree};

impl Registration {
    /// The ids of `address`, as many as its `weight`. The first is the SHA-1 of the address, and
    /// the others are those of `address#1`, `address#2` and so on.
    pub fn weighted(address: &Address, weight: Weight) -> Vec<Self> {
        let id = |number| (number > 0).then(|| Key::hash(format!("{address}#{number}")));
        (0..weight.get()).map(|number| Self::new(address.clone(), id(number))).collect()
    }
}

impl Tree {
    /// [Joins](Self::join) with each of `members`, and gives the shortest TTL granted.
    pub async fn join_each<T: Table>(
        &self,
        table: &T,
        members: &[Registration],
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> Result<Ttl, Error<T::Error>> {
        let (mut granted, mut has_written) = (ttl, false);
        for batch in members.chunks(T::OPERATIONS_AT_ONCE) {
            let joins = batch.iter().map(|member| self.join(table, member, secret_hash, ttl));
            let joined = gather(join_all(joins).await, &mut has_written, |_| true)?;
            granted = joined.into_iter().fold(granted, Ttl::min);
            table.forget_pages();
        }
        Ok(granted)
    }

    /// [Leaves](Self::leave) with each of `members`, and says whether any had joined.
    pub async fn leave_each<T: Table>(
        &self,
        table: &T,
        members: &[Registration],
        secret: &Secret,
    ) -> Result<bool, Error<T::Error>> {
        let mut has_written = false;
        for batch in members.chunks(T::OPERATIONS_AT_ONCE).rev() {
            let leaves = batch.iter().map(|member| self.leave(table, member, secret));
            gather(join_all(leaves).await, &mut has_written, |has_left| *has_left)?;
            table.forget_pages();
        }
        Ok(has_written)
    }

    /// Leaves under all the ids that `address` has, whatever its weight. The first `at_least`
    /// are taken for granted, and the rest are looked for.
    pub async fn leave_weighted<T: Table>(
        &self,
        table: &T,
        address: &Address,
        at_least: Weight,
        secret: &Secret,
    ) -> Result<bool, Error<T::Error>> {
        let all = Registration::weighted(address, Weight::MAX);
        let mut count = usize::from(at_least.get());
        while count < all.len() {
            let batch = &all[count..all.len().min(count + T::OPERATIONS_AT_ONCE)];
            let looks = batch.iter().map(|member| self.holds(table, member, secret));
            let held = gather(join_all(looks).await, &mut false, |_| false)?;
            table.forget_pages();
            let Some(last) = held.iter().rposition(|is_held| *is_held) else { break };
            count += last + 1;
        }
        self.leave_each(table, &all[..count], secret).await
    }
}

/// All the answers of a batch or its first error, which must say if anything has been written.
fn gather<T, E>(
    outcomes: Vec<Result<T, Error<E>>>,
    has_written: &mut bool,
    shows_a_write: impl Fn(&T) -> bool,
) -> Result<Vec<T>, Error<E>> {
    *has_written |= outcomes.iter().any(|outcome| match outcome {
        Ok(answer) => shows_a_write(answer),
        Err(error) => matches!(error, Error::Unfinished(_)),
    });
    outcomes.into_iter().collect::<Result<_, _>>().map_err(|error| match error {
        Error::Unfinished(_) => error,
        cause if *has_written => Error::Unfinished(Box::new(cause)),
        cause => cause,
    })
}
