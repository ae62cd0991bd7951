//! A server in a sandbox appears on this machine's loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::{Value, json};

use super::world::{World, worlds};
use crate::support::{Scratch, backends, wait_for, wait_for_some};

worlds!(jail, "needs the jail rig: run tests/run":
    a_server_appears_by_itself, a_taken_or_trusted_number_is_not_used, off_shows_no_port, an_ipv6_server_is_reached,
);
worlds!(docker, "needs the docker rig: run tests/run": a_server_appears_by_itself, a_container_with_its_own_network_shows_ports);

/// A job that echoes, once the command has returned. Port 0 is any.
pub fn echo_server(address: &str, port: u16) -> String {
    format!(
        r#"python3 - <<'END'
import os, socket, threading, time
server = socket.create_server(('{address}', {port}), family=socket.AF_INET6 if ':' in '{address}' else socket.AF_INET)
def echo(visitor):
    while piece := visitor.recv(1 << 16):
        visitor.sendall(piece)
    visitor.close()
if not os.fork():
    while True:
        threading.Thread(target=echo, args=[server.accept()[0]]).start()
time.sleep(1)
END"#
    )
}

/// Both ways at once, and then the end of each.
pub fn assert_echoes(port: &Value, length: usize) {
    let mut visitor = TcpStream::connect(("127.0.0.1", port["host_port"].as_u64().unwrap() as u16)).unwrap();
    let (mut writer, mut answer) = (visitor.try_clone().unwrap(), Vec::new());
    writer.write_all(b"ping").unwrap();
    visitor.read_exact(&mut [0; 4]).unwrap();
    let sent: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
    std::thread::scope(|scope| {
        scope.spawn(|| writer.write_all(&sent).and(writer.shutdown(Shutdown::Write)).unwrap());
        visitor.read_to_end(&mut answer).unwrap();
    });
    assert!(answer == sent, "{} of {length} bytes came back", answer.len());
}

/// Starts a server, and gives its row.
pub fn published(scratch: &Scratch, address: &str, port: u16) -> Value {
    let run = scratch.result_of(&echo_server(address, port))["run_id"].clone();
    wait_for_some("the port", || {
        scratch.listing(&["ports", "list"]).into_iter().find(|row| row["run_id"] == run)
    })
}

fn a_server_appears_by_itself(scratch: &Scratch, _: &World) {
    let result = scratch.result_of(&echo_server("127.0.0.1", 5173));
    let port = &result["ports"][0];
    assert_eq!(
        json!([port["port"], port["host_port"], port["url"]]),
        json!([5173, 5173, "http://localhost:5173"]),
        "{result}"
    );
    assert_eq!(scratch.listing(&["ports", "list"]), std::slice::from_ref(port));
    assert_echoes(port, 9_000_000);
    assert!(TcpStream::connect("203.0.113.2:5173").is_err());
    scratch.run(["jobs", "kill", result["job_id"].as_str().unwrap()]).success();
    wait_for("the port to close", || {
        scratch.listing(&["ports"]).is_empty() && TcpListener::bind("127.0.0.1:5173").is_ok()
    });
    scratch
        .exec(&[], &echo_server("0.0.0.0", 3000))
        .says(&["Port 3000 of the sandbox is at http://localhost:3000"]);
    assert_eq!(scratch.exec(&[], "true").stderr, "");
}

fn a_taken_or_trusted_number_is_not_used(scratch: &Scratch, _: &World) {
    let _ours = TcpListener::bind("[::1]:3000").unwrap();
    for port in [3000, 5432] {
        let row = published(scratch, "0.0.0.0", port);
        assert_ne!(row["host_port"], port);
        assert_echoes(&row, 10);
    }
}

fn an_ipv6_server_is_reached(scratch: &Scratch, _: &World) {
    assert_echoes(&published(scratch, "::1", 5173), 10);
}

fn off_shows_no_port(scratch: &Scratch, _: &World) {
    assert_eq!(
        scratch.with_network("network: off").result_of(&echo_server("127.0.0.1", 5173))["ports"],
        Value::Null
    );
    assert!(TcpStream::connect("127.0.0.1:5173").is_err());
}

fn a_container_with_its_own_network_shows_ports(scratch: &Scratch, _: &World) {
    assert_echoes(&published(&scratch.config(""), "127.0.0.1", 5173), 3_000_000);
}

/// The rig's host shares our network, so the server takes an address that must be forwarded all the same.
#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn over_ssh_only_the_sandboxs_own_servers_appear() {
    let (scratch, _others) = (backends::ssh(), TcpListener::bind("127.0.0.2:0").unwrap());
    let row = published(&scratch, "127.0.0.2", 0);
    assert_echoes(&row, 3_000_000);
    assert_eq!(scratch.listing(&["ports"]), [row]);
}

#[test]
#[cfg(target_os = "linux")]
fn on_this_machine_a_server_is_listed_where_it_is() {
    let scratch = backends::local();
    let row = published(&scratch, "127.0.0.1", 0);
    assert_eq!(row["port"], row["host_port"]);
    scratch.run(["jobs", "kill", row["run_id"].as_str().unwrap()]).success();
}
