//! The console, in a real browser.

use std::process::Command;

use crate::rig::*;

fn passes(file: &str) {
    let ran = Command::new("node").arg(own(&format!("tests/console/{file}"))).arg(BINARY).output().unwrap();
    assert!(ran.status.success(), "{}{}", String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
}

#[test]
#[ignore = "needs Chromium and Node.js: run scripts/test"]
fn chromium_signs_in_chats_and_runs_no_markup() {
    passes("console.test.js");
}

#[test]
#[ignore = "needs Chromium and Node.js: run scripts/test"]
fn chromium_shows_all_that_is_within_the_limits() {
    passes("limits.test.js");
}

#[tokio::test]
async fn it_can_be_left_out_and_serves_only_its_own_files() {
    let (with, without) = (Served::script("cat"), Served::start(&["--no-console", "--", "cat"]));
    assert!(http(&with.url, "GET /console/", "", None).await.1.contains("<title>"));
    for path in ["/console/..%2Fmod.rs", "/console/missing.js", "/console/api/login"] {
        assert_eq!(http(&with.url, &format!("GET {path}"), "", None).await.0, 404, "{path}");
    }
    assert_eq!(http(&without.url, "GET /console/", "", None).await.0, 404);
}
