//! A neighbour that dies, or is refused, at any step hides nobody.

use std::pin::pin;
use std::time::Duration;

use keyquay_redir::{Error, Key};
use rand::RngExt as _;

use crate::checks::REFRESH_INTERVAL;
use crate::id;
use crate::model::{Model, registration, secret_of, ttl};
use crate::table::{Full, run, step};

/// Enough members in one interval of every level that the middle ones put pointers.
fn crowd() -> impl Iterator<Item = Key> {
    (1..=10).map(|number| id(&[0x40, 0, 0, 2 * number]))
}

/// Drops `operation` after so many requests. Gives whether it had finished.
fn crash_after(requests: usize, operation: impl Future) -> bool {
    let mut operation = pin!(operation);
    (0..=requests).any(|_| step(operation.as_mut()).is_ready())
}

impl Model {
    /// Checks until a member that crashed just now has expired. The others refresh half-way, so
    /// that it expires between two of their refreshes.
    fn outlive_a_crash(&mut self, when: &str) {
        for half_interval in 0..6 {
            if half_interval % 2 == 1 {
                self.refresh_each();
            }
            self.pass(REFRESH_INTERVAL / 2);
            if half_interval < 2 {
                self.assert_all_found(when);
            }
        }
        self.assert_exact(when);
    }
}

#[test]
fn a_neighbour_may_die_at_any_step_of_a_join_a_refresh_or_a_leave() {
    let lone = vec![id(&[0x40, 0, 0, 4])];
    for others in [lone, crowd().collect()] {
        for lasts in [[0, 1], [9, 11], [21, 22]] {
            let [companion, victim] = lasts.map(|last| id(&[0x40, 0, 0, last]));
            for action in ["join", "refresh", "leave"] {
                for requests in 0.. {
                    let mut model = Model::new(0, 10);
                    // The companion has crashed too. Between them, they can be all the edges at one end.
                    model.join(companion);
                    if action != "join" {
                        model.join(victim);
                    }
                    model.members.clear();
                    others.iter().for_each(|id| model.join(*id));
                    let (tree, member, secret) =
                        (model.tree(), registration(victim), secret_of(victim));
                    let has_finished = match action {
                        "leave" => {
                            crash_after(requests, tree.leave(&model.table, &member, &secret))
                        }
                        _ => crash_after(
                            requests,
                            tree.join(&model.table, &member, Some(secret.digest()), ttl()),
                        ),
                    };
                    model.outlive_a_crash(&format!(
                        "after {requests} requests of {victim}'s {action}"
                    ));
                    if has_finished {
                        break;
                    }
                }
            }
        }
    }
}

#[test]
fn survivors_are_found_the_moment_that_crashed_members_expire() {
    for seed in 0..8 {
        let mut model = Model::new(seed, [2, 10][seed as usize % 2]);
        model.churn_up_to([22, 120][seed as usize / 4]);
        let survival = [0.85, 0.6, 0.3, 0.1][seed as usize % 4];
        model.members.retain(|_, _| model.rng.random_bool(survival));
        for _ in 0..2 {
            model.pass(REFRESH_INTERVAL);
            model.refresh_each();
        }
        model.pass(REFRESH_INTERVAL);
        model.assert_exact(&format!("with seed {seed}"));
    }
}

#[test]
fn a_member_outlasts_neighbours_with_shorter_lives_without_a_refresh() {
    let (mut model, patient) = (Model::new(0, 10), id(&[0x40, 0, 0, 11]));
    crowd().for_each(|id| model.join(id));
    model.refresh_each();
    let hour = Duration::from_secs(3600);
    run(model.tree().join(&model.table, &registration(patient), None, hour.try_into().unwrap()))
        .unwrap();
    model.members = [(patient, registration(patient))].into();
    model.pass(hour - Duration::from_secs(1));
    model.assert_exact("in its last second");
}

#[test]
fn a_failure_says_whether_anything_was_written_and_the_operation_can_be_repeated() {
    let newcomer = id(&[0x40, 0, 0, 1]);
    let (member, secret) = (registration(newcomer), secret_of(newcomer));
    for writes in 0..5 {
        let mut model = Model::new(0, 10);
        crowd().for_each(|id| model.join(id));
        let expected = || match writes {
            0 => Error::Table(Full),
            _ => Error::Unfinished(Box::new(Error::Table(Full))),
        };
        let allow = |model: &Model, writes| model.table.state().writes_left = writes;

        allow(&model, writes);
        let joined = run(model.tree().join(&model.table, &member, Some(secret.digest()), ttl()));
        assert_eq!(joined, Err(expected()));
        allow(&model, usize::MAX);
        model.join(newcomer);
        model.assert_exact("after the second join");

        allow(&model, writes);
        assert_eq!(run(model.tree().leave(&model.table, &member, &secret)), Err(expected()));
        allow(&model, usize::MAX);
        model.leave(newcomer);
        model.assert_exact("after the second leave");
    }
}
