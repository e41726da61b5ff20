//! How far the ring has come in moving keys to their owners, and how long the rest will take.

use keyquay_protocol::NodeId;
use keyquay_protocol::json::Handoff;
use tokio::time::Instant;

use crate::model::{share, without};
use crate::placement::View;

/// When the most was left to copy, and how much that was, in copies of all keys.
#[derive(Default)]
pub(super) struct Forecast(Option<(Instant, f64)>);

impl Forecast {
    /// `None` when the members that are up hold all that they own.
    pub(super) fn measure(
        &mut self,
        view: &View,
        is_up: impl Fn(NodeId) -> bool,
    ) -> Option<Handoff> {
        let owners = view.owners().filter(|(member, _)| is_up(member.id));
        let left: f64 = owners.map(|(member, owned)| share(&without(owned, &member.holds))).sum();
        self.0.take_if(|(_, most)| left == 0.0 || left > *most);
        let (since, most) = *(left > 0.0).then(|| self.0.get_or_insert((Instant::now(), left)))?;
        let seconds_left = since.elapsed().as_secs_f64() * left / (most - left);
        Some(Handoff {
            done: 1.0 - left / most,
            seconds_left: (left < most).then_some(seconds_left.ceil() as u64),
        })
    }
}
