//! Gets the threads that write to the disk onto a processor as soon as they are woken.
//!
//! A sync passes through three threads and back, each of which runs for a moment. On a busy machine
//! every step would wait for another thread's time slice to end. Since 6.12, Linux lets a thread
//! that asks for shorter slices go first. It gets no larger share, so that needs no privilege.

/// For this thread, and those that it starts. Where it is refused or ignored, nothing changes.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(super) fn shorten() {
    const SHORTEST_SLICE_NANOS: u64 = 100_000;

    let Ok(sched_nice) = rustix::process::getpriority_process(None) else { return };
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice,
        sched_priority: 0,
        sched_runtime: SHORTEST_SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads the attributes, whose size they state.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

#[cfg(not(target_os = "linux"))]
pub(super) fn shorten() {}
