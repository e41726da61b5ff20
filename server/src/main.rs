//! The `keyquay` command: the library's command line, and the two choices that affect a whole
//! process, which a library must not make for those who embed it.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    keyquay::main()
}

/// Makes sled's flush durable, by standing in for the C library's function of this name.
///
/// On Linux sled "syncs" with `sync_file_range`, which commits no metadata and leaves the data in
/// the drive's cache. Syncing again after each flush would cost twice, and would not cover the
/// moments at which sled reuses a segment because it believes the replacement to be safe.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
// SAFETY: the signature is the C library's, and `fdatasync` does all that a caller could ask of it.
#[unsafe(no_mangle)]
extern "C" fn sync_file_range(
    file: libc::c_int,
    _offset: libc::off64_t,
    _length: libc::off64_t,
    _flags: libc::c_uint,
) -> libc::c_int {
    keyquay::sync_for_sled(move || {
        // SAFETY: `fdatasync` touches no memory, and reports a bad descriptor as an error.
        let has_failed = unsafe { libc::fdatasync(file) } != 0;
        if has_failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    });
    0
}
