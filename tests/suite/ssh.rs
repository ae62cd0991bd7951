//! The `ssh` backend, against real OpenSSH.

mod options;

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::ssh::{self, Server};
use crate::support::{Approver, BINARY, Finished, Running, Scratch, is_alive, wait_for};

fn user() -> Scratch {
    ssh::ready(&Scratch::new()).config("terminal:\n  backend: ssh\n")
}

/// Over a new connection.
#[track_caller]
fn log_in(scratch: &Scratch) -> Finished {
    scratch.run(["exec", "--ephemeral", "-c", "echo in"])
}

/// A script on this machine, in the work folder.
#[track_caller]
fn here(scratch: &Scratch, script: &str) -> String {
    Finished::of(scratch.program("sh").args(["-ec", script]).env("BINARY", BINARY)).success().stdout
}

fn ssh_file(scratch: &Scratch, name: &str, text: &str) {
    use std::os::unix::fs::PermissionsExt;
    let path = scratch.write(scratch.home().join(".ssh").join(name), text);
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
}

fn state(scratch: &Scratch) -> String {
    let rows = scratch.run(["backends", "--check", "--json"]).json();
    rows.as_array().unwrap().iter().find(|row| row["name"] == "ssh").unwrap()["state"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn bad_settings_are_named() {
    let scratch = Scratch::new().config("terminal:\n  backend: ssh\n");
    scratch.exec(&[], "true").fails(125, &["ssh_host"]);
    scratch.env("TERMINAL_SSH_HOST", "-oProxyCommand=x").exec(&[], "true").fails(125, &["not an SSH host"]);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn passes_the_behaviour_suite() {
    user().run(["backends", "test", "ssh"]).says(&["0 failed, 1 skipped"]);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn works_with_any_login_shell_and_without_bash() {
    let scratch = user();
    let busybox = format!("PATH={}/busybox sh", scratch.variable("SSH_RIG"));
    for (shell, bash) in [("echo welcome; tcsh", "bash"), (&busybox, "")] {
        let _server = Server::start(&scratch, &format!(r#"ForceCommand {shell} -c "$SSH_ORIGINAL_COMMAND""#));
        let ran = scratch.run(["exec", "--ephemeral", "-c", r#"echo "it's! ${BASH_VERSION:+bash}""#]);
        assert_eq!(ran.success().stdout, format!("it's! {bash}\n"));
    }
    let scratch = user().config("terminal: {backend: ssh, ssh_shell: dash, cwd: /usr}\n");
    assert_eq!(scratch.exec(&[], r#"echo "${BASH_VERSION-dash} $PWD""#).success().stdout, "dash /usr\n");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn follows_aliases_jumps_and_proxy_commands() {
    let scratch = user();
    let server = Server::start(&scratch, "");
    let [account, key, sshd] =
        ["TERMINAL_SSH_USER", "TERMINAL_SSH_KEY", "SSH_RIG_SSHD"].map(|name| scratch.variable(name));
    for name in ["USER", "KEY", "PORT"] {
        scratch.without_env(&format!("TERMINAL_SSH_{name}"));
    }
    ssh_file(&scratch, "lab", &fs::read_to_string(key).unwrap());
    let (port, config) = (server.port, server.config.display());
    let common =
        format!("Host *\n HostName 127.0.0.1\n Port {port}\n User {account}\n IdentityFile ~/.ssh/lab\n");
    ssh_file(&scratch, "config", &format!("Include {}/.ssh/more\n{common}", scratch.home().display()));
    scratch.env("TERMINAL_SSH_HOST", "box");
    for way in ["ProxyJump gate,inner".into(), format!("ProxyCommand {sshd} -i -f {config}")] {
        ssh_file(&scratch, "more", &format!("Host box\n {way}\n"));
        log_in(&scratch).success();
    }
    ssh_file(&scratch, "more", "Host box\n ProxyCommand sh -c 'echo no route to %r >&2; exit 1'\n");
    log_in(&scratch).fails(125, &[&format!("no route to {account}")]);
    ssh_file(&scratch, "more", "ProxyJump gate,inner\n");
    log_in(&scratch).fails(125, &["loop"]);
    ssh_file(&scratch, "more", "Prot 22\n");
    log_in(&scratch).fails(125, &["more", "line 1"]);
    scratch
        .env("TERMINAL_SSH_HOST", format!("{account}@127.0.0.1:{port}"))
        .env("TERMINAL_SSH_KEY", "~/.ssh/lab");
    log_in(&scratch.env("PATH", scratch.work())).says(&["in\n", "`ssh` is not installed"]);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn logs_in_with_locked_keys_certificates_and_the_agent() {
    let scratch = user();
    here(
        &scratch,
        r#"ssh-keygen -q -t ed25519 -N '' -f ca; ssh-keygen -q -t ed25519 -a 2 -N 'open sesame' -f locked
        ssh-keygen -q -s ca -I test -n "$TERMINAL_SSH_USER" locked.pub; ssh-keygen -q -t rsa -b 2048 -N '' -f rsa
        echo "cert-authority $(cat ca.pub)" | cat - rsa.pub > authorized"#,
    );
    let work = scratch.work().display().to_string();
    let _server = Server::start(
        &scratch,
        &format!(
            "AuthorizedKeysCommand /bin/cat {work}/authorized\nAuthorizedKeysCommandUser {}\
             PubkeyAcceptedAlgorithms rsa-sha2-512,ssh-ed25519-cert-v01@openssh.com",
            here(&scratch, "id -un")
        ),
    );
    log_in(&scratch.env("TERMINAL_SSH_KEY", format!("{work}/rsa"))).success();
    log_in(&scratch.env("TERMINAL_SSH_KEY", format!("{work}/locked"))).fails(125, &["needs its passphrase"]);
    log_in(&scratch.dotenv("TERMINAL_SSH_KEY_PASSPHRASE=mistyped\n")).fails(125, &["does not open"]);
    log_in(&scratch.dotenv("TERMINAL_SSH_KEY_PASSPHRASE='open sesame'\n")).success();

    log_in(&scratch.without_env("TERMINAL_SSH_KEY")).fails(125, &["no credential"]);
    let agent = Running::start(scratch.program("ssh-agent").args(["-D", "-a", &format!("{work}/agent")]));
    scratch.env("SSH_AUTH_SOCK", format!("{work}/agent"));
    wait_for("the agent to take the key", || Finished::of(scratch.program("ssh-add").arg("rsa")).code == 0);
    log_in(&scratch).success();
    agent.signal(Signal::TERM);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn as_root_logs_in_with_a_password() {
    let scratch = user();
    let password = scratch.variable("SSH_RIG_PASSWORD");
    assert!(!password.is_empty(), "Only root can give the rig an account with a password.");
    let _prompted = Server::start(
        &scratch,
        "UsePAM yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods publickey,keyboard-interactive",
    );
    log_in(&scratch).fails(125, &["was not enough", "TERMINAL_SSH_PASSWORD"]);
    log_in(&scratch.dotenv(format!("TERMINAL_SSH_PASSWORD={password}\n"))).success();

    ssh::ready(&scratch).without_env("TERMINAL_SSH_KEY");
    assert_eq!(state(&scratch), "ready");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn tells_a_wrong_password_from_a_dead_host() {
    let scratch = user().without_env("TERMINAL_SSH_KEY");
    assert_eq!(state(&scratch.dotenv("TERMINAL_SSH_PASSWORD=mistyped\n")), "needs_setup");
    ssh_file(&scratch, "config", "ProxyCommand false\n");
    assert_eq!(state(&scratch), "unavailable");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn a_new_host_key_needs_a_yes() {
    let scratch = user();
    ssh_file(&scratch, "known_hosts", "# no line break after this");
    ssh_file(&scratch, "config", "StrictHostKeyChecking yes\n");
    log_in(&scratch).fails(125, &["StrictHostKeyChecking"]);
    ssh_file(&scratch, "config", "HashKnownHosts yes\nStrictHostKeyChecking ask\n");
    let fingerprint = here(&scratch, r#"ssh-keygen -lf "$SSH_RIG/host.pub" | cut -d' ' -f2"#);
    log_in(&scratch).fails(125, &["is new", fingerprint.trim()]);

    let approver = Approver::attach(&scratch);
    let waiting = scratch.spawn(["exec", "--", "true"]);
    assert!(approver.approve()["command"].as_str().unwrap().contains(fingerprint.trim()));
    waiting.finish().success();
    drop(approver);
    let saved = here(&scratch, r#"ssh-keygen -f ~/.ssh/known_hosts -F "[127.0.0.1]:$TERMINAL_SSH_PORT""#);
    assert!(saved.contains("|1|"), "{saved}");
    log_in(&scratch).success();

    ssh_file(&scratch, "config", "UserKnownHostsFile ~/.ssh/other\nStrictHostKeyChecking accept-new\n");
    log_in(&scratch).says(&[&format!("to {}/.ssh/other", scratch.home().display())]);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn known_hosts_decides_which_keys_are_trusted() {
    let scratch = user();
    here(
        &scratch,
        "for key in ca stranger ed25519; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        ssh-keygen -q -t ecdsa -N '' -f ecdsa; ssh-keygen -q -t rsa -b 2048 -N '' -f rsa
        ssh-keygen -q -s ca -h -I host -n 127.0.0.1 ed25519.pub",
    );
    let work = scratch.work().display().to_string();
    let keys = ["ed25519", "ecdsa", "rsa"].map(|key| format!("HostKey {work}/{key}\n")).concat();
    let _server = Server::start(&scratch, &format!("{keys}HostCertificate {work}/ed25519-cert.pub"));
    let with = |entries: &[(&str, &str)]| {
        let line = |(names, key): &(&str, &str)| {
            format!("{names} {}", fs::read_to_string(format!("{work}/{key}.pub")).unwrap())
        };
        ssh_file(&scratch, "known_hosts", &entries.iter().map(line).collect::<String>());
        log_in(&scratch)
    };
    with(&[("*", "rsa"), ("*", "ecdsa"), ("*", "ed25519")]).success();
    with(&[("other", "stranger"), ("[127.0.0.?]:*", "rsa")]).success();
    with(&[("127.0.0.1", "ed25519")]).success();
    with(&[("127.0.0.1", "stranger")]).fails(125, &["is new"]);
    with(&[("127.0.0.1", "ed25519"), ("[127.0.0.1]:*", "stranger")]).fails(125, &["has changed"]);
    with(&[("*", "stranger")]).fails(125, &["has changed", "known_hosts:1"]);
    with(&[("*", "ed25519"), ("@revoked *", "ed25519")]).fails(125, &["revoked"]);
    with(&[("@cert-authority *", "ca")]).success();
    with(&[("@cert-authority *", "stranger")]).fails(125, &["is new"]);
    with(&[("@cert-authority *", "ca"), ("@revoked *", "ca")]).fails(125, &["revoked"]);
    ssh_file(&scratch, "config", "HostKeyAlias not-in-the-certificate\n");
    with(&[("@cert-authority *", "ca")]).fails(125, &["is new"]);
    here(&scratch, "mkdir ~/.ssh/known_hosts2");
    with(&[("*", "ed25519")]).fails(125, &["Could not read", "known_hosts2"]);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn a_silent_host_fails_in_bounded_time() {
    let scratch = user();
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    ssh_file(&scratch, "config", "ConnectTimeout 1\n");
    scratch.env("TERMINAL_SSH_PORT", mute.local_addr().unwrap().port().to_string());
    scratch.exec(&[], "true").fails(125, &["no answer in 1 s"]);

    let server = Server::start(&scratch, "");
    ssh_file(&scratch, "config", "ServerAliveInterval 2\nServerAliveCountMax 3\n");
    let running = scratch.spawn(["exec", "-c", "echo started; sleep 200"]);
    running.wait_for_output("started");
    server.signal(Signal::STOP);
    running.finish().fails(125, &["connection"]);
}

mod faults {
    use super::*;

    #[test]
    #[ignore = "needs the ssh rig: run tests/run"]
    fn a_dropped_connection_fails_one_run_and_keeps_the_session() {
        let scratch = user();
        let server = Server::start(&scratch, "");
        let in_session = |script| scratch.spawn(["exec", "--session", "work", "-c", script]);
        in_session(r#"made=$(mktemp -d ~/drop.XXXXXX); cd "$made"; export KEPT=yes"#).finish().success();
        let running = in_session("echo once >> runs; sleep 200 & echo $! >child; echo started; wait");
        running.wait_for_output("started");
        server.drop_connections();
        running.finish().fails(125, &["connection"]);
        assert_eq!(in_session(r#"cat runs; echo "$KEPT""#).finish().success().stdout, "once\nyes\n");
        let child = in_session("cat child").finish().success().stdout.trim().parse().unwrap();
        wait_for("the run's child to end", || !is_alive(child));
    }
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn fifteen_runs_overlap_whatever_max_sessions_is() {
    let scratch = user();
    let _server = Server::start(&scratch, "MaxSessions 1");
    let start =
        |_| Running::start(scratch.command(["exec", "-i", "-c", "echo started; cat"]).stdin(Stdio::piped()));
    let runs: Vec<_> = (0..15).map(start).collect();
    runs.iter().for_each(|run| run.wait_for_output("started"));
    for mut run in runs {
        run.send("ended\n");
        assert_eq!(run.finish().success().stdout, "started\nended\n");
    }
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn large_streams_flow_even_from_one_run_into_another() {
    let scratch = user();
    let count = |source| here(&scratch, &format!(r#"{source} | "$BINARY" exec -i -- wc -c"#));
    assert_eq!(count("head -c 700000000 /dev/zero"), "700000000\n");
    assert_eq!(count(r#""$BINARY" exec -- head -c 50000000 /dev/zero"#), "50000000\n");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn removing_a_sandbox_ends_its_own_processes_and_keeps_the_files() {
    let scratch = user().config("terminal: {backend: ssh, container_persistent: false}\n");
    let left = scratch
        .run(["exec", "--session", "one", "-c", "sleep 200 & echo $!; mktemp ~/kept.XXXXXX"])
        .success();
    let (pid, file) = left.stdout.trim().split_once('\n').unwrap();
    let mut other = scratch.command(["exec", "--session", "two", "-i", "-c", "echo started; cat"]);
    let other = Running::start(other.stdin(Stdio::piped()));
    other.wait_for_output("started");

    let sandboxes = scratch.run(["sandboxes", "list", "--json"]).json();
    let first = sandboxes.as_array().unwrap().iter().find(|row| row["sessions"][0] == "one").unwrap();
    assert_eq!(first["state"], "running");
    scratch.run(["sessions", "close", "one"]).success();
    wait_for("the background job to end", || !is_alive(pid.parse().unwrap()));
    other.finish().success();
    fs::remove_file(file).unwrap();
}
