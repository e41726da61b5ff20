//! A machine whose first DNS server is dead, for one process.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

/// Has each lookup take five seconds longer, as the C library does while it waits for that server.
const SHIM: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>
int getaddrinfo(const char *name, const char *service, const void *hints, void *found) {
    int (*real)(const char *, const char *, const void *, void *) = dlsym(RTLD_NEXT, "getaddrinfo");
    sleep(5);
    return real(name, service, hints, found);
}
"#;

pub(crate) struct SlowDns(TempDir);

impl SlowDns {
    pub(crate) fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("slow.c"), SHIM).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "slow.c", "-o", "slow.so", "-ldl"]).current_dir(&home);
        assert!(cc.status().unwrap().success());
        Self(home)
    }

    pub(crate) fn slow_down(&self, command: &mut Command) {
        command.env("LD_PRELOAD", self.0.path().join("slow.so"));
    }
}
