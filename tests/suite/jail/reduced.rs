//! The reduced jail, here and where the full one is refused: in a container.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use super::lifecycle::killing_the_daemon_leaves_nothing;
use super::{SECRET, user};
use crate::support::{BINARY, Finished, Running, Scratch};

fn reduced() -> Scratch {
    user().env("TERMINAL_ENV", "reduced_jail")
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn passes_the_behaviour_suite() {
    reduced().run(["backends", "test", "reduced_jail"]).success();
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn it_keeps_files_sockets_and_the_network_out_of_reach() {
    let scratch = reduced().env("SERVICE_TOKEN", SECRET);
    scratch.outside(&format!(
        "mkdir ~/.cargo ~/data; echo {SECRET} >~/.cargo/credentials.toml; echo rows >~/data/a"
    ));
    let (home, socket) = (scratch.home().display().to_string(), scratch.home().join("agent.sock"));
    let (_listener, server) =
        (UnixListener::bind(&socket).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    std::fs::set_permissions(&socket, PermissionsExt::from_mode(0o777)).unwrap();
    let process = Running::start(scratch.program("sh").args(["-c", "echo $$ >bystander; exec sleep 600"]));
    let (bystander, port) = (scratch.pid_in("bystander"), server.local_addr().unwrap().port());
    let connect = |arguments: String| format!("python3 -c 'import socket; socket.socket{arguments}'");
    for attempt in [
        format!("cat {home}/.ssh/id_ed25519"),
        format!("cat {home}/.cargo/credentials.toml"),
        format!("cat /proc/{bystander}/environ"),
        format!("ls {home}/.hermes"),
        format!("touch {home}/new"),
        format!(": >{home}/data/a"),
        format!("kill -0 {bystander}"),
        "printenv SERVICE_TOKEN".into(),
        connect(format!("(1).connect({socket:?})")),
        connect(format!("().connect((\"127.0.0.1\", {port}))")),
    ] {
        assert_ne!(scratch.exec(&[], &attempt).code, 0, "{attempt}");
        scratch.outside(&attempt.replace(": >", "test -w "));
    }
    drop(process);
    scratch.exec(&[], "cat ~/data/a").fails(1, &["~/data:ro"]);
    assert_eq!(scratch.with_paths("'~/data:ro'").exec(&[], "cat ~/data/a").success().stdout, "rows\n");
    let pool = "import multiprocessing as m; print(m.Pool(1).map(abs, [-1]))";
    assert_eq!(
        scratch.inside(&format!(
            "python3 -c '{pool}'; git commit -qm two --allow-empty; git log -1 --format=%an"
        )),
        "[1]\nAda Lovelace"
    );
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn one_that_lets_its_canary_be_read_runs_nothing() {
    let scratch = reduced();
    scratch.folder_in_home(".local/share/hermes-sandbox/sandboxes");
    scratch.with_paths("'~/.local/share/hermes-sandbox/sandboxes:ro'");
    scratch.exec(&[], "touch ran").fails(125, &["failed its own test", "read a file outside it"]);
    assert!(!scratch.work().join("ran").exists() && scratch.listing(&["sandboxes"]).is_empty());
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn killing_the_daemon_leaves_no_process() {
    killing_the_daemon_leaves_nothing(&reduced());
}

/// Runs a script as root in a container with Docker's default confinement and this machine's programs. `as_user`
/// runs a command as an ordinary user, in a project.
fn in_container(script: &str) -> Finished {
    let start = format!(
        r#"export PATH=/local:/usr/bin:/usr/sbin HOME=/home/ada; mkdir -p $HOME/private $HOME/app; cd $HOME/app
        echo {SECRET} >../private/key; chown -R 1000:1000 $HOME
        as_user() {{ setpriv --reuid 1000 --regid 1000 --clear-groups "$@"; }}; exec 2>&1; {script}"#
    );
    let (scratch, binary) = (Scratch::new().with_rig("docker"), format!("{BINARY}:/local/hermes-sandbox:ro"));
    let flags = [
        "run",
        "--rm",
        "--init",
        "--network=none",
        "--volume=/usr:/usr:ro",
        "--tmpfs=/usr/local:exec",
        "--volume",
        &binary,
    ];
    Finished::of(scratch.program("docker").args(flags).args(["rig-bash", "bash", "-c", &start]))
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn in_a_container_the_jail_says_why_not_and_the_reduced_one_works_only_by_name() {
    let script = r#"as_user hermes-sandbox exec --backend jail -c 'touch ran'; echo "status $? $(ls)."
        as_user hermes-sandbox setup --yes; as_user hermes-sandbox backends
        as_user hermes-sandbox exec --backend reduced_jail -c 'echo made >file; cat file /home/ada/private/key'"#;
    let finished = in_container(script);
    let expected = [
        "needs user namespaces",
        "Choose `reduced_jail`",
        "status 125 .",
        "No isolated backend is ready",
        "made\n",
    ];
    finished.fails(1, &expected).fails(1, &["key: Permission denied"]);
    assert!(!finished.stdout.contains(SECRET));
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn on_ubuntu_doctor_and_setup_give_the_one_step_and_it_can_be_taken_back() {
    // No kernel here has AppArmor. The first file is what marks Ubuntu's restriction, and the second takes the profile.
    let script = r#"mkdir /etc/apparmor.d; touch /etc/apparmor.d/unprivileged_userns
        printf '#!/bin/sh\necho "$1 $(grep -c userns, "$2")" >>/loaded' >/local/apparmor_parser; chmod +x /local/apparmor_parser
        step='sudo /local/hermes-sandbox allow-jail'; copy=/usr/local/libexec/hermes-sandbox-jail
        for command in doctor 'setup --yes' allow-jail; do as_user hermes-sandbox $command 2>&1 | grep -c "$step"; done
        as_user hermes-sandbox allow-jail --dry-run | grep -c "profile hermes-sandbox-jail $copy"
        hermes-sandbox allow-jail >/dev/null; stat -c '%u %a' $copy; as_user $copy exec -c 'echo ran'
        hermes-sandbox allow-jail --remove >/dev/null; cat /loaded; ls /etc/apparmor.d /usr/local/libexec"#;
    let expected = "1\n1\n1\n1\n0 755\n/usr/local/libexec/hermes-sandbox-jail only builds jails. Run hermes-sandbox.\n\
        --replace 1\n--remove 1\n/etc/apparmor.d:\nunprivileged_userns\n\n/usr/local/libexec:\n";
    assert_eq!(in_container(script).stdout, expected);
}
