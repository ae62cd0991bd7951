//! The options of `ssh_config`, each held against what `ssh` itself does with it.

use super::{here, log_in, ssh_file, user};
use crate::support::ssh::Server;
use crate::support::{Finished, Scratch};

/// Gives the user that configuration, and says whether `ssh` logs in with it.
fn ssh_gets_in(scratch: &Scratch, config: &str) -> bool {
    ssh_file(scratch, "config", &format!("{config}\n"));
    let script = r#"ssh -F ~/.ssh/config -o BatchMode=yes -o UserKnownHostsFile="$HOME/.ssh/known_hosts" \
        -o IdentitiesOnly=yes -i "$TERMINAL_SSH_KEY" -p "$TERMINAL_SSH_PORT" "$TERMINAL_SSH_USER@127.0.0.1" true"#;
    Finished::of(scratch.program("sh").args(["-c", script])).code == 0
}

#[track_caller]
fn both_get_in(scratch: &Scratch, config: &str) {
    assert!(ssh_gets_in(scratch, config), "{config}");
    log_in(scratch).success();
}

#[track_caller]
fn both_are_refused(scratch: &Scratch, config: &str, causes: &[&str]) {
    assert!(!ssh_gets_in(scratch, config), "{config}");
    log_in(scratch).fails(125, causes);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn an_old_servers_algorithms_work_once_they_are_allowed() {
    let scratch = user();
    for (keyword, name, also) in [
        ("KexAlgorithms", "diffie-hellman-group14-sha1", ""),
        ("KexAlgorithms", "diffie-hellman-group1-sha1", ""),
        ("KexAlgorithms", "diffie-hellman-group-exchange-sha1", ""),
        ("Ciphers", "aes128-cbc", ""),
        ("Ciphers", "3des-cbc", ""),
        ("MACs", "hmac-sha1", "Ciphers aes128-ctr"),
    ] {
        let _server = Server::start(&scratch, &format!("{keyword} {name}\n{also}"));
        let allowing = format!("{keyword} +{name}");
        both_are_refused(&scratch, &format!("{keyword} -{name}"), &["could be agreed", &allowing]);
        both_get_in(&scratch, &allowing);
    }
    let _server = Server::start(&scratch, "Ciphers aes128-ctr\nMACs umac-128@openssh.com");
    assert!(ssh_gets_in(&scratch, ""));
    log_in(&scratch).fails(125, &["offers umac-128@openssh.com", "None of those is supported"]);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn keys_must_be_of_the_kinds_and_sizes_that_are_allowed() {
    let scratch = user();
    here(&scratch, "ssh-keygen -q -t rsa -b 2048 -N '' -f rsa");
    let key = scratch.work().join("rsa").display().to_string();
    let server = Server::start(&scratch, &format!("HostKey {key}\nHostKeyAlgorithms ssh-rsa"));
    here(&scratch, r#"echo "* $(cat rsa.pub)" >~/.ssh/known_hosts"#);
    both_are_refused(&scratch, "", &["HostKeyAlgorithms +ssh-rsa"]);
    both_get_in(&scratch, "HostKeyAlgorithms +ssh-rsa");
    both_are_refused(&scratch, "HostKeyAlgorithms +ssh-rsa\nRequiredRSASize 3072", &["RequiredRSASize"]);
    drop(server);

    let command = format!(
        "AuthorizedKeysCommand /bin/cat {key}.pub\nAuthorizedKeysCommandUser {}",
        here(&scratch, "id -un")
    );
    let _server = Server::start(&scratch, &format!("{command}PubkeyAcceptedAlgorithms ssh-rsa,ssh-ed25519"));
    both_are_refused(&scratch, "PubkeyAcceptedAlgorithms -ssh-ed25519", &["leaves out ssh-ed25519"]);
    scratch.env("TERMINAL_SSH_KEY", key);
    both_get_in(&scratch, "PubkeyAcceptedAlgorithms ssh-rsa");
    both_are_refused(
        &scratch,
        "PubkeyAcceptedAlgorithms ssh-rsa\nRequiredRSASize 3072",
        &["RequiredRSASize"],
    );
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn revocation_lists_and_authorities_decide_about_a_host() {
    let scratch = user();
    here(
        &scratch,
        "for key in ca host other; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        ssh-keygen -q -s ca -h -I host -n 127.0.0.1 host.pub
        for key in ca host other; do ssh-keygen -q -k -f $key.krl $key.pub; done",
    );
    let work = scratch.work().display().to_string();
    let _server =
        Server::start(&scratch, &format!("HostKey {work}/host\nHostCertificate {work}/host-cert.pub"));
    here(&scratch, r#"echo "@cert-authority * $(cat ca.pub)" >~/.ssh/known_hosts"#);
    for file in ["other.pub", "other.krl"] {
        both_get_in(&scratch, &format!("RevokedHostKeys {work}/{file}"));
    }
    for file in ["host.pub", "host.krl", "ca.pub", "ca.krl"] {
        both_are_refused(&scratch, &format!("RevokedHostKeys {work}/{file}"), &["is revoked in", file]);
    }
    both_are_refused(&scratch, &format!("RevokedHostKeys {work}/missing"), &["RevokedHostKeys"]);
    both_are_refused(&scratch, "CASignatureAlgorithms -ssh-ed25519", &["is new"]);
    ssh_file(&scratch, "known_hosts", "");
    both_get_in(&scratch, "NoHostAuthenticationForLocalhost yes");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn set_env_arrives_and_send_env_gives_only_the_locale() {
    let scratch = user().env("LC_TIME", "C").env("LC_PRIVATE", "private").env("MINE", "mine");
    let _server = Server::start(&scratch, "AcceptEnv LC_* MINE STAGE");
    ssh_file(&scratch, "config", "SetEnv STAGE=\"two words\"\nSendEnv LC_* MINE\n");
    let script = r#"echo "$STAGE,$LC_TIME,$LC_PRIVATE,$MINE""#;
    let ran = scratch.exec(&[], script).says(&["Runs get MINE if terminal.env_passthrough"]);
    assert_eq!(ran.stdout, "two words,C,,\n");

    ssh_file(&scratch, "config", "SetEnv STAGE=next\nSendEnv LC_* MINE\n");
    scratch.env("TERMINAL_ENV_PASSTHROUGH", "MINE");
    assert_eq!(scratch.exec(&[], script).success().stdout, "next,C,,mine\n");
    assert_eq!(log_in(&scratch).success().stderr, "");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn the_connection_is_made_as_configured() {
    let scratch = user();
    let _server = Server::start(&scratch, "");
    ssh_file(&scratch, "config", "BindAddress 127.0.0.9\n");
    scratch.exec(&["--ephemeral"], "echo $SSH_CLIENT").says(&["127.0.0.9 "]);
    both_are_refused(&scratch, "AddressFamily inet6", &["AddressFamily"]);
    ssh_file(&scratch, "config", "Compression yes\nRekeyLimit 256K\n");
    let sums =
        here(&scratch, r#"seq 400000 | "$BINARY" exec --ephemeral -i cat | cksum; seq 400000 | cksum"#);
    assert_eq!(sums.lines().next(), sums.lines().nth(1));
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn a_host_is_tried_as_often_as_configured() {
    let (scratch, mute) = (user(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    ssh_file(&scratch, "config", "ConnectTimeout 1\nConnectionAttempts 2\n");
    scratch.env("TERMINAL_SSH_PORT", mute.local_addr().unwrap().port().to_string());
    scratch.run(["backends", "--check"]).says(&["no answer in 1 s"]);
    mute.set_nonblocking(true).unwrap();
    assert_eq!(mute.incoming().map_while(Result::ok).count(), 2);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn what_is_not_supported_is_named() {
    let scratch = user();
    ssh_file(
        &scratch,
        "config",
        "ForwardAgent yes\nRemoteCommand tmux\nLocalForward 1 localhost:1\nLocalCommand true\n",
    );
    log_in(&scratch).says(&["in\n", "SSH configuration: ForwardAgent, LocalForward, RemoteCommand."]);
    for (config, keyword) in
        [("BindInterface lo", "BindInterface"), ("ProxyCommand true\nProxyUseFdpass yes", "ProxyUseFdpass")]
    {
        ssh_file(&scratch, "config", &format!("{config}\n"));
        log_in(&scratch).fails(125, &[&format!("{keyword} is not supported")]);
    }
    ssh_file(&scratch, "config", "ControlMaster auto\nCertificateFile ~/gone\n");
    log_in(&scratch.without_env("TERMINAL_SSH_KEY"))
        .fails(125, &["here: ControlMaster.", "/gone cannot be read"]);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn hermess_keys_work_from_its_config() {
    let scratch = user();
    here(&scratch, r#"cp "$TERMINAL_SSH_KEY" key; cp key ~/key"#);
    let [account, port] = ["USER", "PORT"].map(|name| scratch.variable(&format!("TERMINAL_SSH_{name}")));
    for name in ["HOST", "USER", "PORT", "KEY"] {
        scratch.without_env(&format!("TERMINAL_SSH_{name}"));
    }
    for key in ["~/key", "key"] {
        let keys = format!("ssh_host: 127.0.0.1, ssh_user: {account}, ssh_port: '{port}', ssh_key: {key}");
        scratch.config(format!("terminal: {{backend: ssh, {keys}}}")).env("PWD", scratch.work());
        assert_eq!(scratch.exec(&["--ephemeral"], "id -un").success().stdout.trim(), account);
    }
}
