//! The sandbox holds a placeholder, and only the secret's own hosts get its value.

use super::world::{World, worlds};
use crate::support::{Finished, Scratch};

worlds!(jail, "needs the jail rig: run tests/run":
    each_client_sends_the_real_value, git_pushes, nothing_inside_gives_it_away, only_its_own_host_and_header_get_it,
    an_impostor_does_not_get_it, only_the_callers_own_authority_is_trusted, other_protocols_and_upgrades_pass, python_sends_the_real_value,
);
worlds!(docker, "needs the docker rig: run tests/run": python_sends_the_real_value);

const TOKEN: &str = "ghp_MadeUp0123456789abcdefghijklmnopqrst";

fn bound(scratch: &Scratch) -> Scratch {
    let keys = "allow_hosts: [other.test], secrets: {GH_TOKEN: [api.test, git.test, unnamed.test]}";
    scratch.dotenv(format!("GH_TOKEN={TOKEN}\n")).with_network(keys)
}

fn python_sends_the_real_value(scratch: &Scratch, world: &World) {
    let script = r#"python3 - <<'END'
import os, urllib.request as u
print(os.environ['GH_TOKEN'])
u.urlopen(u.Request('https://api.test/', headers={'Authorization': 'Bearer ' + os.environ['GH_TOKEN']})).read()
END"#;
    let held = bound(scratch).exec(&[], script).success().stdout;
    assert!(held.starts_with("ghp_") && held.trim().len() == TOKEN.len() && held.trim() != TOKEN, "{held}");
    assert_eq!(world.saw("http", "login"), [format!("Bearer {TOKEN}")]);
}

fn each_client_sends_the_real_value(scratch: &Scratch, world: &World) {
    let script = r#"set -e
curl -fsS -u "ada:$GH_TOKEN" https://api.test https://api.test/again
node -e 'fetch("https://api.test", {method: "POST", body: "b", headers: {authorization: "token " + process.env.GH_TOKEN}})'"#;
    bound(scratch).exec(&[], "rm $SSL_CERT_FILE").success();
    scratch.exec(&[], script).success();
    assert_eq!(
        world.saw("http", "login"),
        [format!("ada:{TOKEN}"), format!("ada:{TOKEN}"), format!("token {TOKEN}")]
    );
}

fn git_pushes(scratch: &Scratch, world: &World) {
    let script = "set -e; cd /tmp; git init -q big; cd big; head -c 3000000 /dev/urandom >file; git add .
        git -c user.name=A -c user.email=a@example.invalid commit -qm pushed; git push -q https://git.test/repo.git HEAD:main";
    bound(scratch).exec(&[], script).success();
    let mut log = std::process::Command::new("git");
    assert_eq!(
        Finished::of(log.arg("--git-dir").arg(world.repository()).args(["log", "--format=%s", "main"]))
            .stdout,
        "pushed\n"
    );
    assert_eq!(world.saw("http", "login").last(), Some(&format!("x-access-token:{TOKEN}")));
    scratch
        .exec(&[], "GIT_TERMINAL_PROMPT=0 git ls-remote https://other.test/repo.git")
        .fails(128, &["could not read Username"]);
}

fn nothing_inside_gives_it_away(scratch: &Scratch, _: &World) {
    bound(scratch)
        .dotenv("")
        .env("GH_TOKEN", TOKEN)
        .env("MIRROR", format!("see {TOKEN}"))
        .env("TERMINAL_ENV_PASSTHROUGH", "MIRROR");
    let script = r#"env; cat /proc/*/environ; grep -rahs ghp_ ~ /tmp /run; cat $SSL_CERT_FILE | grep -c PRIVATE
curl -s -H "Authorization: $GH_TOKEN" -H "X-Api-Key: $GH_TOKEN" https://api.test/echo
curl -s -u "a:$GH_TOKEN" https://api.test/echo | sed -n 's/.*Basic //p' | base64 -di; true"#;
    let dump =
        scratch.exec(&["--env", "GH_TOKEN"], script).says(&["X-Api-Key: ghp_", "a:ghp_", "MIRROR=see ghp_"]);
    assert!(!dump.stdout.contains(TOKEN) && !dump.stderr.contains(TOKEN), "{dump}");
    let holds_it = |path: &std::path::PathBuf| {
        String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(TOKEN)
    };
    assert_eq!(scratch.state_files().into_iter().find(holds_it), None);
}

fn only_its_own_host_and_header_get_it(scratch: &Scratch, world: &World) {
    let script = r#"header="Authorization: $GH_TOKEN"
curl -s -H "$header" https://other.test http://api.test
curl -s -A $GH_TOKEN -d $GH_TOKEN "https://api.test/?$GH_TOKEN"
curl -s -H "$header" -H 'Host: other.test' https://api.test
curl -s -H "$header" --request-target https://other.test/ https://api.test"#;
    let output = bound(scratch).exec(&[], script).says(&["named another host"]).stdout;
    assert_eq!((output.matches("reached").count(), world.saw("http", "host").len()), (3, 3));
    assert!(!serde_json::to_string(&world.arrived()).unwrap().contains(TOKEN));
}

fn an_impostor_does_not_get_it(scratch: &Scratch, world: &World) {
    bound(scratch)
        .exec(&[], r#"curl -ks -H "Authorization: $GH_TOKEN" https://unnamed.test"#)
        .fails(35, &["certificate"]);
    assert_eq!(world.saw("http", "host"), [""; 0]);
}

fn other_protocols_and_upgrades_pass(scratch: &Scratch, world: &World) {
    let script = r#"head -n1 </dev/tcp/git.test/22; python3 - <<'END'
import os, socket, ssl
tls = ssl.create_default_context().wrap_socket(socket.create_connection(('api.test', 443)), server_hostname='api.test')
head = f'GET / HTTP/1.1\r\nHost: api.test\r\nAuthorization: {os.environ["GH_TOKEN"]}\r\nConnection: Upgrade\r\nUpgrade: websocket'
tls.sendall(head.encode() + b'\r\n\r\n')
lines = tls.makefile('rb')
while lines.readline() != b'\r\n': pass
tls.sendall(b'live\n')
print(lines.read())
END"#;
    bound(scratch).exec(&[], script).says(&["hello", "LIVE"]);
    assert_eq!(world.saw("http", "login"), [TOKEN]);
}

fn only_the_callers_own_authority_is_trusted(scratch: &Scratch, world: &World) {
    let script = r#"curl -ks -H "Authorization: $GH_TOKEN" https://api.test"#;
    bound(scratch).exec(&[], script).says(&["reached"]);
    let in_project = scratch.write("ca.pem", std::fs::read(scratch.variable("SSL_CERT_FILE")).unwrap());
    scratch.without_env("SSL_CERT_FILE").exec(&[], script).fails(35, &["certificate"]);
    scratch.env("SSL_CERT_FILE", in_project).exec(&[], script).fails(35, &["certificate"]);
    assert_eq!(world.saw("http", "login"), [TOKEN]);
}
