//! What a jail keeps, what ends with it, and its limits.

use std::fs;

use super::{UNGUARDED, user};
use crate::support::{Finished, Scratch, files_under, is_alive, wait_for};

/// Every process below the daemon.
pub fn descendants(scratch: &Scratch) -> Vec<i32> {
    let listed = scratch.outside("ps -eo pid=,ppid=");
    let numbers: Vec<i32> = listed.split_whitespace().map(|number| number.parse().unwrap()).collect();
    let (mut found, mut next) = (vec![scratch.daemon()["pid"].as_i64().unwrap() as i32], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(numbers.chunks(2).filter(|pair| pair[1] == parent).map(|pair| pair[0]));
        next += 1;
    }
    found.split_off(1)
}

pub fn killing_the_daemon_leaves_nothing(scratch: &Scratch) {
    scratch.outside("mkdir ~/.cargo");
    scratch
        .exec(&[], "echo kept >~/note; (trap '' TERM HUP; env -i setsid sleep 600 &) >/dev/null 2>&1")
        .success();
    let running = scratch.start(&[], "echo up; sleep 600");
    running.wait_for_output("up");
    let processes = descendants(scratch);
    assert!(processes.len() >= 5, "{processes:?}");
    scratch.kill_daemon();
    wait_for("the jail's processes to end", || !processes.iter().any(|process| is_alive(*process)));
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(scratch.root().to_str().unwrap()));
    assert_eq!(scratch.inside("cat ~/note"), "kept");
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn killing_the_daemon_leaves_no_process_or_mount() {
    killing_the_daemon_leaves_nothing(&user());
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn each_project_keeps_its_own_home_until_the_sandbox_is_removed() {
    let scratch = user();
    scratch.outside("mkdir -p ~/.cargo ../second");
    scratch.inside("for folder in ~ ~/.cargo /tmp /var/tmp; do echo kept >$folder/note; done; mkdir -p ~/a/b; chmod 0 ~/a");
    let notes = "cat ~/note ~/.cargo/note /tmp/note /var/tmp/note 2>/dev/null | wc -l";
    assert_eq!(scratch.exec(&["--project", "../second"], notes).stdout, "0\n");
    assert_eq!(scratch.exec(&["--ephemeral"], notes).stdout, "0\n");
    scratch.run(["daemon", "stop"]).success();
    assert_eq!(scratch.inside(notes), "4");
    assert_eq!(scratch.listing(&["sandboxes"]).len(), 2);
    scratch.run(["sandboxes", "prune", "--all"]).success();
    assert_eq!(files_under(&scratch.home().join(".local/share")), [""; 0].map(std::path::PathBuf::from));
    assert_eq!(scratch.outside("cat file"), "one");
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn it_outlives_its_helper_and_follows_a_replaced_project() {
    let scratch = user();
    scratch.inside("echo same >/dev/shm/mark");
    scratch.exec(&[], "kill -9 $(ps -o ppid= -p $PPID); sleep 600").fails(125, &["not repeated"]);
    assert_eq!(scratch.inside("cat /dev/shm/mark"), "same");
    scratch.outside("mv ../work ../old; git clone -q ../old ../work; echo new >../work/file");
    assert_eq!(
        scratch.exec(&[], "cat file; test ! -w .git/config").says(&["is another folder now"]).stdout,
        "new\n"
    );
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn as_root_a_runaway_meets_the_limits_of_a_cgroup_that_the_user_may_make() {
    let scratch = user().config(format!("{UNGUARDED}terminal: {{container_memory: 200}}"));
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let name = scratch.root().file_name().unwrap().to_str().unwrap();
    // The first version has a tree for each controller. In the second, a cgroup with processes hands none down.
    let (granted, entered) = match own.lines().find_map(|line| line.split_once(":memory:")) {
        Some((_, path)) => (format!("/sys/fs/cgroup/memory{path}/{name}"), "."),
        None => (format!("/sys/fs/cgroup/{name}"), "terminal"),
    };
    let as_root =
        |script: &str| Finished::of(std::process::Command::new("sh").args(["-ec", script])).success();
    as_root(&format!(
        "mkdir -p {granted}/{entered}; cd {granted}; [ {entered} = . ] || echo +memory +pids >cgroup.subtree_control; chown -R 65534 ."
    ));
    scratch.run(["backends"]).success();
    as_root(&format!("echo {} >{granted}/{entered}/cgroup.procs", scratch.daemon()["pid"]));

    let runaway = scratch.exec(&[], "python3 -c 'b\"x\" * (1 << 30)'");
    assert_eq!(scratch.inside("ulimit -u; cat /proc/self/oom_score_adj"), "8192\n500");
    let processes = descendants(&scratch);
    scratch.kill_daemon();
    wait_for("the jail's processes to end", || !processes.iter().any(|process| is_alive(*process)));
    // This fails while ours is still in it.
    as_root(&format!("[ {entered} = . ] || rmdir {granted}/{entered}; rmdir {granted}"));
    runaway.fails(137, &["of memory. Raise terminal.container_memory"]);
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn where_no_overlay_can_be_made_tools_are_read_only_and_secrets_still_hidden() {
    let scratch = user();
    scratch.outside("mkdir -p ~/.cargo/bin ~/.cargo/registry ~/.cache/pip; echo tool >~/.cargo/bin/tool; touch ~/.cargo/credentials.toml");
    // The kernel makes none of a folder that has another's mount below it.
    let script = r#"mount -t tmpfs none ~/.cargo/registry; mount -t tmpfs none ~/.cache/pip; mkdir ~/.cache/pip/a; mount -t tmpfs none ~/.cache/pip/a
        "$0" exec -c 'cat ~/.cargo/bin/tool; ls ~/.cargo; mkdir -p ~/.cache/pip/new; test ! -w ~/.cargo/bin'
        "$0" sandboxes prune --all >/dev/null; "$0" daemon stop >/dev/null"#;
    let finished =
        Finished::of(scratch.program("unshare").args(["-Urm", "sh", "-ec", script]).arg(scratch.binary()));
    assert_eq!(finished.says(&["No overlay can be made of"]).stdout, "tool\nbin\nregistry\n");
}
