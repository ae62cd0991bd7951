//! Behind a company's proxy, where this machine resolves no outside name.

use super::world::{World, worlds};
use crate::support::Scratch;

worlds!(jail, "needs the jail rig: run tests/run":
    connections_go_through_the_proxy, the_proxy_is_no_way_round, a_tools_own_proxy_is_used_and_judged,
    gits_proxy_is_no_way_round_either,
);

const PROXY: &str = "http://ada:open-sesame@proxy.test:3128";

fn connections_go_through_the_proxy(scratch: &Scratch, world: &World) {
    scratch.env("https_proxy", PROXY).env("HTTP_PROXY", PROXY).env("NO_PROXY", ".corp.test");
    scratch.with_network("allow_hosts: [beyond.test, db.corp.test, git.test]");
    let script = "curl -fs https://beyond.test beyond.test/plain db.corp.test; head -n1 </dev/tcp/git.test/22; env | grep -ci _proxy";
    assert_eq!(scratch.exec(&[], script).stdout, "reached\nreached\nreached\nhello\n0\n");
    assert_eq!(
        world.saw("proxy", "host"),
        ["beyond.test:443", "beyond.test:80", "http://beyond.test:80/plain", "git.test:22"]
    );
    scratch
        .env("https_proxy", "proxy.test:3128")
        .exec(&[], "curl -s https://beyond.test")
        .fails(35, &["answered 407"]);
}

fn the_proxy_is_no_way_round(scratch: &Scratch, world: &World) {
    scratch
        .env("HTTPS_PROXY", PROXY)
        .env("NO_PROXY", "alias.test")
        .with_network("allow_hosts: [proxy.test, alias.test, api.test]");
    scratch.exec(&[], &format!("curl -s -x {PROXY} https://evil.test")).fails(35, &["evil.test:443"]);
    scratch.exec(&[], "curl -fs -x alias.test:3128 evil.test").fails(22, &["would reach everything"]);
    assert_eq!(world.saw("tcp", "port"), [""; 0]);
    scratch
        .exec(&[], "curl -fs -x 127.0.0.1:61080 api.test evil.test")
        .fails(22, &["reached", "evil.test:80"]);
    assert_eq!(world.saw("http", "host"), ["api.test"]);
}

fn a_tools_own_proxy_is_used_and_judged(scratch: &Scratch, world: &World) {
    let settings = format!("[global]\nindex-url = https://beyond.test/simple\nproxy = {PROXY}\n");
    scratch.write(scratch.home().join(".pip/pip.conf"), settings);
    let script = "python3 -m venv .venv && .venv/bin/pip install -q tiny && .venv/bin/python -m tiny && ! grep sesame ~/.pip/*";
    scratch.with_network("").exec(&[], script).says(&["tiny is here"]);
    assert_eq!(
        (scratch.connections(), &*world.saw("proxy", "host")[0]),
        (vec!["connect beyond.test:443 exited".into()], "beyond.test:443")
    );
}

fn gits_proxy_is_no_way_round_either(scratch: &Scratch, world: &World) {
    scratch.write(scratch.home().join(".gitconfig"), format!("[http]\n\tproxy = {PROXY}\n"));
    scratch.with_network("allow_hosts: [proxy.test]");
    scratch.exec(&[], "git ls-remote https://beyond.test/repo.git").fails(128, &["beyond.test:443"]);
    assert!(world.arrived().is_empty());
}
