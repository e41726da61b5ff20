//! Lines on their way to a file or pipe. A thread of their own writes them, so that a reader who
//! has stopped holds up nothing else; lines for which there is no room are dropped, and counted.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// As much again may be in the thread's hands.
const QUEUE_BYTES: usize = 1 << 20;

/// How long a line that matters is waited for.
const PATIENCE: Duration = Duration::from_millis(250);

static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

/// How many lines this process has dropped.
pub(crate) fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Relaxed)
}

#[derive(Default)]
pub(crate) struct LogQueue {
    state: Mutex<State>,
    pushed: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct State {
    text: Vec<u8>,
    pushed_lines: u64,
    written_lines: u64,
    /// Lines dropped for lack of room, of which the log has yet to tell.
    untold_lines: u64,
    /// Someone has waited in vain, and the thread has not caught up since.
    is_behind: bool,
}

impl LogQueue {
    pub(crate) fn start(output: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let queue = Arc::<Self>::default();
        let for_thread = Arc::clone(&queue);
        thread::Builder::new().name("log".into()).spawn(move || for_thread.write_to(output))?;
        Ok(queue)
    }

    pub(crate) fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.text.len() + line.len() > QUEUE_BYTES {
            state.untold_lines += 1;
            DROPPED_LINES.fetch_add(1, Relaxed);
        } else {
            state.text.extend_from_slice(line);
            state.pushed_lines += 1;
            self.pushed.notify_one();
        }
    }

    /// Waits briefly for all that has been pushed, and says whether it was written.
    pub(crate) fn flush(&self) -> bool {
        let mut state = self.state.lock();
        let goal = state.pushed_lines;
        if !state.is_behind {
            self.written.wait_while_for(&mut state, |state| state.written_lines < goal, PATIENCE);
        }
        state.is_behind = state.written_lines < goal;
        !state.is_behind
    }

    fn write_to(&self, mut output: impl Write) {
        let mut state = self.state.lock();
        loop {
            self.pushed.wait_while(&mut state, |state| state.written_lines == state.pushed_lines);
            let (text, goal) = (mem::take(&mut state.text), state.pushed_lines);
            let lines = mem::take(&mut state.untold_lines);
            MutexGuard::unlocked(&mut state, || {
                if lines > 0 {
                    tracing::warn!(lines, "dropped lines of this log, since it was not being read");
                }
                // One by one, since a pipe keeps only a short write apart from those of others.
                for line in text.split_inclusive(|byte| *byte == b'\n') {
                    if output.write_all(line).is_err() {
                        DROPPED_LINES.fetch_add(1, Relaxed);
                    }
                }
            });
            state.written_lines = goal;
            state.is_behind &= state.pushed_lines > goal;
            self.written.notify_all();
        }
    }
}
