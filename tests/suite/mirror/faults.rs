//! Whatever happens to the sandbox or the connection, the host loses nothing.

use std::fs;

use super::unguarded;
use crate::support::ssh::Server;
use crate::support::{backends, wait_for};

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn an_empty_or_vanished_copy_deletes_nothing_and_is_filled_again() {
    let scratch = unguarded(backends::ssh());
    scratch.by_hand("mkdir src; echo 1 > src/a; echo 2 > b");
    let (copy, all) = (scratch.copy(), scratch.texts());
    let (copy, above) = (copy.display(), copy.parent().unwrap().display());
    let is_whole = || {
        assert_eq!(scratch.far("cat src/a b").success().stdout, "1\n2\n");
        assert_eq!(scratch.texts(), all);
    };
    for by_a_run in [
        format!("rm -r {copy}/*; mkdir node_modules"),
        format!("rm -r {copy}"),
        format!("mv {copy} {copy}.old; ln -s /tmp {copy}"),
    ] {
        scratch.far(&by_a_run).success().says(&["Nothing was deleted"]);
        is_whole();
    }
    for by_another in [
        format!("rm -r {copy}/*"),
        format!("rm {copy}/b"),
        format!("rm -r {above}"),
        format!("rm {above}/.*.mirror"),
    ] {
        scratch.by_hand(&by_another);
        is_whole();
        scratch.run(["daemon", "stop"]).success();
        scratch.by_hand(&by_another);
        is_whole();
    }
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn a_lost_connection_loses_no_change_and_repeats_no_undone_one() {
    let scratch = unguarded(backends::ssh());
    let server = Server::start(&scratch, "");
    scratch.by_hand("echo 1 > edited; echo 1 > deleted; echo 1 > undone");
    scratch.far("echo 2 > undone").success();
    let running = scratch.start(&super::HERE, "echo 2 > edited; rm deleted; echo done; sleep 600");
    running.wait_for_output("done");
    server.drop_connections();
    running.finish().fails(125, &[]);
    scratch.undo(&[]).success();
    scratch.run(["daemon", "stop"]).success();
    scratch.far("cat undone").success().says(&["Brought home 1 path", "had lost 1 path"]);
    assert_eq!(scratch.texts(), "deleted=1 edited=2 undone=1");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn a_connection_that_breaks_within_a_file_leaves_no_part_of_it() {
    let scratch = unguarded(backends::ssh());
    let server = Server::start(&scratch, "");
    scratch.write("big", "old");
    let copy = scratch.copy();
    scratch.by_hand("head -c 60000000 /dev/urandom > big");
    let mut running = scratch.start(&super::HERE, "cksum big");
    let names = || Vec::from_iter(fs::read_dir(&copy).unwrap().map(|entry| entry.unwrap().file_name()));
    let size = || copy.join("big").metadata().unwrap().len();
    wait_for("the file to be on its way", || names().len() > 1 || size() != 3);
    server.drop_connections();
    wait_for("the run", || {
        assert!([3, 60_000_000].contains(&size()));
        !running.is_running()
    });
    wait_for("the draft to go", || names() == ["big"]);
    assert_eq!(scratch.far("cksum big").success().stdout, scratch.by_hand("cksum big"));
}
