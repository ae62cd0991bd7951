//! Reaching the cluster: contexts, logins and proxies, all by the caller's environment.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::{disposable, pod, wait_until_removed};
use crate::support::Scratch;

/// Writes a kubeconfig with the contexts `work`, which leads to the rig as `user`, and `other`, which has no rights.
fn kubeconfig(scratch: &Scratch, current: &str, user: Value, proxy: Option<String>) {
    let (server, authority) = (scratch.variable("RIG_SERVER"), scratch.variable("RIG_CA_FILE"));
    let context = |name, namespace| json!({"name": name, "context": {"cluster": "a", "user": "a", "namespace": namespace}});
    let config = json!({
        "current-context": current,
        "contexts": [context("work", "agents"), context("other", "default")],
        "clusters": [{"name": "a", "cluster": {"server": server, "certificate-authority": authority, "proxy-url": proxy}}],
        "users": [{"name": "a", "user": user}],
    });
    scratch.without_env("KUBECONFIG").write(scratch.home().join(".kube/config"), config.to_string());
}

fn token(scratch: &Scratch) -> Value {
    json!({"token": scratch.variable("RIG_AGENT_TOKEN")})
}

/// The row's state and detail after a check, in one line.
#[track_caller]
fn checked(scratch: &Scratch) -> String {
    let rows = scratch.listing(&["backends", "--check"]);
    let row = rows.iter().find(|row| row["name"] == "kubernetes").unwrap();
    format!("{} {}", row["state"].as_str().unwrap(), row["detail"].as_str().unwrap())
}

#[track_caller]
fn assert_checked(scratch: &Scratch, start: &str, words: &str) {
    let said = checked(scratch);
    assert!(said.starts_with(start) && said.contains(words), "{said}");
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_context_decides_and_a_sandbox_is_still_removed_after_it_has_changed() {
    let scratch = disposable();
    kubeconfig(&scratch, "other", token(&scratch), None);
    assert_checked(&scratch, "needs_setup", "In the namespace default you may not create pods");
    scratch.exec(&[], "true").fails(125, &["in the namespace \"default\"", "Check kubernetes_namespace"]);
    assert_checked(&scratch.env("TERMINAL_KUBERNETES_NAMESPACE", "agents"), "ready", "");
    scratch.without_env("TERMINAL_KUBERNETES_NAMESPACE");
    assert_checked(&scratch.env("TERMINAL_KUBERNETES_CONTEXT", "work"), "ready", "");
    scratch.without_env("TERMINAL_KUBERNETES_CONTEXT");

    // The first file that has a current context decides, and one that is missing is passed over.
    let first = scratch.write(scratch.root().join("first"), "current-context: work");
    let list = format!("{0}/none:{1}:{0}/.kube/config", scratch.home().display(), first.display());
    let name = pod(&scratch.env("KUBECONFIG", list));
    scratch.write(first, "current-context: other");
    scratch.run(["sandboxes", "rm", name.trim_start_matches("hermes-sandbox-")]).success();
    wait_until_removed(&scratch, &name);
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_login_program_runs_in_the_callers_environment_and_again_when_its_token_is_refused() {
    let scratch = disposable().env("ONLY_THE_DAEMONS", "leaked");
    scratch.run(["exec", "--backend", "local", "--", "true"]).success();
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "command": "log-in", "args": ["argument"],
        "env": [{"name": "OWN", "value": "own"}], "installHint": "Get it from the portal.",
    });
    kubeconfig(&scratch.without_env("ONLY_THE_DAEMONS"), "work", json!({"exec": exec}), None);
    scratch.exec(&[], "true").fails(125, &["`log-in` was not found", "Get it from the portal."]);

    let script = r#"#!/bin/sh
        [ -n "$CALLERS_TOKEN" ] || { echo 'Your session has expired' >&2; exit 1; }
        [ -e "$HOME/logins" ] || CALLERS_TOKEN=stale
        case $KUBERNETES_EXEC_INFO in *ExecCredential*) echo "$1 $OWN$ONLY_THE_DAEMONS" >>"$HOME/logins" ;; esac
        echo "{\"kind\": \"ExecCredential\", \"status\": {\"token\": \"$CALLERS_TOKEN\"}}""#;
    let program = scratch.write_executable(scratch.root().join("bin/log-in"), script);
    scratch.env("PATH", format!("{}:{}", program.parent().unwrap().display(), scratch.variable("PATH")));
    scratch.exec(&[], "true").fails(125, &["`log-in` failed (Your session has expired)"]);

    let token = scratch.variable("RIG_AGENT_TOKEN");
    pod(&scratch.env("CALLERS_TOKEN", &token));
    assert_eq!(fs::read_to_string(scratch.home().join("logins")).unwrap(), "argument own\n".repeat(2));
    for file in scratch.state_files().iter().filter(|file| file.is_file()) {
        assert!(
            !String::from_utf8_lossy(&fs::read(file).unwrap()).contains(&token),
            "{file:?} has the token"
        );
    }
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_refused_token_and_an_untrusted_server_are_told_apart() {
    let scratch = disposable();
    kubeconfig(&scratch, "work", json!({"token": "wrong"}), None);
    scratch.exec(&[], "true").fails(125, &["Log in to the cluster again"]);
    kubeconfig(&scratch.env("RIG_CA_FILE", ""), "work", token(&scratch), None);
    let path = scratch.home().join(".kube/config");
    scratch.write(&path, fs::read_to_string(&path).unwrap().replace(r#""certificate-authority":"","#, ""));
    scratch.exec(&[], "true").fails(125, &["certificate", "Check your network and your kubeconfig"]);
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn the_clusters_own_proxy_is_used() {
    let scratch = disposable();
    let (proxy, (heard, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    kubeconfig(&scratch, "work", token(&scratch), Some(format!("http://{}", proxy.local_addr().unwrap())));
    let server = scratch.variable("RIG_SERVER").replace("https://", "");
    let expected = format!("CONNECT {server} HTTP/1.1");
    std::thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = heard.send(head.first().cloned());
            let upstream = TcpStream::connect(&server).unwrap();
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            for (from, to) in [(&client, &upstream), (&upstream, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    assert_checked(&scratch, "ready", "");
    assert_eq!(requests.try_recv().unwrap(), Some(expected));
}
