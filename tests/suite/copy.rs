//! `cp` and `shell`, on every backend that runs here.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::backends::on;
use crate::support::{Finished, Scratch, Terminal};

const LISTING: &str = "find . | sort | while read -r f; do ls -dn \"$f\" | cut -c1-10; echo \"$f $(readlink \"$f\")\"; \
                       [ ! -f \"$f\" ] || cksum <\"$f\"; done";

fn listing(scratch: &Scratch, folder: &str) -> String {
    Finished::of(scratch.program("sh").args(["-c", LISTING]).current_dir(scratch.work().join(folder)))
        .success()
        .stdout
}

fn cp_behaves_as_cp_does(scratch: &Scratch) {
    let inside = scratch.exec(&[], "mktemp -d").success().stdout.trim().to_owned();
    let there = |path: &str| format!(":{inside}/{path}");
    let cp = |from: &str, to: &str| scratch.run(["cp", from, to]);
    let bytes: Vec<u8> = (0..3_000_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    scratch.write("tree/deep/$(odd) 'name' 中文", &bytes);
    scratch.write(format!("tree/{}/.hidden", "long".repeat(40)), "");
    scratch.write_executable("tree/run", "#!/bin/sh\n");
    fs::create_dir(scratch.work().join("tree/empty")).unwrap();
    fs::set_permissions(scratch.work().join("tree/empty"), fs::Permissions::from_mode(0o700)).unwrap();
    symlink("deep/absent", scratch.work().join("tree/link")).unwrap();
    let original = listing(scratch, "tree");

    // A new name becomes the copy, a folder receives it, and `/.` stands for the contents.
    cp("tree", &there("new")).success();
    cp("tree", &there("new")).success();
    cp(&there("new/tree"), "back").success();
    assert_eq!(listing(scratch, "back"), original);
    cp(&there("new/tree/."), "back").success();
    assert_eq!(listing(scratch, "back"), original);
    cp(&there("new/tree"), "back/deep").success();
    assert_eq!(listing(scratch, "back/deep/tree"), original);

    cp("tree/run", &there("")).success();
    cp(&there("run"), &there("renamed")).success();
    cp(&there("renamed"), ".").success();
    assert_eq!(fs::metadata(scratch.work().join("renamed")).unwrap().permissions().mode() & 0o700, 0o700);

    cp("absent", &there("")).fails(125, &["absent"]);
    cp(&there("absent"), "renamed").fails(125, &["absent"]);
    cp("tree/run", &there("no/folder/run")).fails(125, &["no/folder"]);
    cp("tree/run", &there("missing/")).fails(125, &["no folder"]);
    cp(&there("run"), "missing/").fails(125, &["no folder"]);
    cp("tree/run", ":/etc/hermes-sandbox-absent/run").fails(126, &["system-config-write"]);
    cp("tree/run", "copy").fails(125, &["BACKEND:PATH"]);
    assert_eq!(fs::read_to_string(scratch.work().join("renamed")).unwrap(), "#!/bin/sh\n");
}

fn shell_has_the_session_follows_resizes_and_takes_ctrl_c(scratch: &Scratch) {
    scratch.exec(&["--session", "s"], "cd /usr; export MARK=carried").success();
    let terminal = Terminal::open(scratch, ["shell", "--session", "s"]);
    terminal.wait_until("a prompt", |screen| screen.contains(['$', '#', '>']));
    terminal.send("echo $MARK-$PWD; stty size\r");
    terminal.wait_for_text("carried-/usr\n24 80");
    terminal.resize(100, 30);
    terminal.send("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; sh -c 'echo res\"\"ized; exec sleep 600'\r");
    terminal.wait_for_text("resized");
    terminal.send("\x03");
    terminal.wait_until("the next prompt", |screen| screen.trim_end().ends_with(['$', '#', '>']));
    terminal.send("exit 7\r");
    assert_eq!(terminal.wait_for_exit(), 7);
    scratch.run(["shell"]).fails(125, &["needs a terminal"]);
}

on!([local, docker, busybox, noexec, ssh, singularity]: cp_behaves_as_cp_does, shell_has_the_session_follows_resizes_and_takes_ctrl_c);

#[test]
fn a_file_survives_a_copy_onto_itself_and_a_folders_contents_are_judged() {
    let scratch = Scratch::new();
    let file = scratch.write("large", vec![7; 5_000_000]);
    scratch.run(["cp", "large", ":"]).success();
    assert_eq!(
        (fs::metadata(file).unwrap().len(), fs::read_dir(scratch.work()).unwrap().count()),
        (5_000_000, 1)
    );
    scratch.write("source/.git/hooks/pre-commit", "");
    scratch.run(["cp", "source/.", ":repository"]).fails(126, &["planted-code"]);
}
