//! The question, and how far each answer reaches.

use std::io::{Read, Write};

use serde_json::json;

use super::fetch;
use super::world::{World, worlds};
use crate::support::{Approver, Finished, Scratch, Terminal, wait_for};

worlds!(jail, "needs the jail rig: run tests/run":
    it_shows_the_host_and_the_command_and_once_is_for_that_run, each_lasting_answer_holds_where_it_says,
    the_question_outlasts_its_client, a_no_is_not_asked_again, a_thousand_names_make_few_questions,
    the_question_names_the_run_that_connects, a_service_on_this_machine_takes_one_question,
    the_sandboxs_own_server_comes_before_this_machines, exec_asks_on_its_own_terminal,
    once_lets_through_only_the_command_that_was_shown, the_only_prompt_outlasts_its_client, a_shell_is_told_at_once,
);
worlds!(docker, "needs the docker rig: run tests/run":
    it_shows_the_host_and_the_command_and_once_is_for_that_run, the_question_names_the_run_that_connects,
    the_host_has_a_name_inside,
);

fn it_shows_the_host_and_the_command_and_once_is_for_that_run(scratch: &Scratch, world: &World) {
    let (approver, script) =
        (Approver::attach(scratch), [fetch("https://api.test/"), fetch("https://api.test/")].join(";"));
    for _ in 0..2 {
        let (before, run) = (world.arrived(), scratch.start(&[], &script));
        let approval = approver.next_approval();
        let shown = json!([approval["kind"], approval["host"], approval["port"], approval["command"]]);
        assert_eq!(shown, json!(["connect", "api.test", 443, script]));
        assert_eq!(world.arrived(), before, "it was resolved before the yes");
        scratch.run(["approvals", "approve", approval["id"].as_str().unwrap()]).success();
        assert_eq!(run.finish().success().stdout, "reached\n".repeat(2));
    }
}

fn each_lasting_answer_holds_where_it_says(scratch: &Scratch, _: &World) {
    let approver = Approver::attach(scratch);
    for (host, flags) in [
        ("s.test", &["--session"][..]),
        ("p.test", &["--always"]),
        ("a.test", &["--always", "--scope", "everywhere"]),
    ] {
        let run = scratch.start(&["--session", "one"], &format!("curl -fs {host}"));
        approver.answer(&[&["approve"], flags].concat());
        run.finish().says(&["reached"]);
    }
    drop(approver);
    let other = scratch.write("../other/file", "");
    let refused = |flags: &[&str]| {
        let script = "curl -s s.test p.test a.test https://a.test";
        scratch.exec(&[flags, &["--json"]].concat(), script).json()["message"].as_str().unwrap().to_owned()
    };
    assert!(refused(&["--session", "one"]).contains("to a.test:443. "));
    assert!(refused(&[]).contains("to a.test:443, s.test:80. "), "{}", refused(&[]));
    assert!(
        refused(&["--project", other.parent().unwrap().to_str().unwrap()])
            .contains("a.test:443, p.test:80, s.test:80")
    );
    scratch.run(["approvals", "grants"]).says(&["connections to port 80 of a.test, in every project"]);
    scratch.run(["approvals", "revoke", "--all"]).success();
    scratch.exec(&[], "curl -fs a.test").fails(22, &[]);
}

fn the_question_outlasts_its_client(scratch: &Scratch, world: &World) {
    let approver = Approver::attach(scratch);
    let result = scratch.result_of("curl -sm 0.3 -d first api.test");
    assert_eq!(result["refused_hosts"], json!(["api.test"]));
    assert!(result["message"].as_str().unwrap().contains("Run it again"), "{result}");
    scratch.result_of("curl -sm 0.3 -d second api.test");
    assert_eq!(scratch.listing(&["approvals", "list"]).len(), 1);
    approver.approve();
    drop(approver);
    scratch.exec(&[], "curl -fs -d third api.test").says(&["reached"]);
    scratch.exec(&[], "curl -fs -d fourth api.test").fails(22, &[]);
    assert_eq!(world.saw("http", "body"), ["third"]);
}

fn a_no_is_not_asked_again(scratch: &Scratch, world: &World) {
    let (approver, run) =
        (Approver::attach(scratch), scratch.start(&[], "for _ in 1 2 3; do curl -fs evil.test; done"));
    approver.answer(&["deny", "--message", "Use the mirror."]);
    run.finish().fails(22, &["evil.test:80", "Use the mirror."]);
    assert_eq!(
        (scratch.connections(), world.arrived()),
        (vec!["connect evil.test:80 denied".into()], vec![])
    );
}

fn a_thousand_names_make_few_questions(scratch: &Scratch, world: &World) {
    let _approver = Approver::attach(scratch);
    let result =
        scratch.result_of("for n in $(seq 1000); do echo >/dev/tcp/host$n.test/80; done 2>/dev/null");
    assert_eq!(scratch.listing(&["approvals", "list"]).len(), 8);
    assert!(
        result["message"].as_str().unwrap().len() < 1000 && scratch.connections().len() <= 200,
        "{result}"
    );
    assert!(world.arrived().is_empty());
}

fn the_question_names_the_run_that_connects(scratch: &Scratch, _: &World) {
    let approver = Approver::attach(scratch);
    let job =
        format!("(until [ -e /tmp/go ]; do sleep 0.02; done; {}; rm /tmp/go) &", fetch("http://api.test/"));
    scratch.exec(&[], &job).success();
    let newer = scratch.start(&[], "touch /tmp/go; while [ -e /tmp/go ]; do sleep 0.02; done");
    assert_eq!(approver.deny()["command"], job);
    assert_eq!(newer.finish().success().stderr, "");
}

/// Answers this many requests on the port, in the background.
fn serve(port: u16, requests: usize) {
    let listener = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::thread::spawn(move || {
        for mut visitor in listener.incoming().flatten().take(requests) {
            assert!(visitor.read(&mut [0; 4096]).unwrap() > 0);
            visitor.write_all(b"HTTP/1.0 200 OK\r\n\r\nthe host's\n").unwrap();
        }
    });
}

fn a_service_on_this_machine_takes_one_question(scratch: &Scratch, _: &World) {
    serve(5432, 3);
    scratch.exec(&[], "curl -sS localhost:5432").fails(7, &["host.sandbox.internal"]);
    let (approver, run) = (Approver::attach(scratch), scratch.start(&[], "curl -fs localhost:5432"));
    let approval = approver.answer(&["approve", "--always"]);
    assert_eq!(json!([approval["host"], approval["port"]]), json!(["localhost", 5432]));
    run.finish().says(&["the host's"]);
    scratch.exec(&[], "curl -s localhost:5433").fails(7, &[]);
    drop(approver);
    assert_eq!(
        scratch.exec(&[], "curl -fs 127.0.0.1:5432 host.sandbox.internal:5432").success().stdout,
        "the host's\n".repeat(2)
    );
}

fn the_host_has_a_name_inside(scratch: &Scratch, _: &World) {
    serve(5432, 1);
    let (approver, run) =
        (Approver::attach(scratch), scratch.start(&[], &fetch("http://host.docker.internal:5432/")));
    assert_eq!(approver.approve()["host"], "localhost");
    run.finish().says(&["the host's"]);
}

fn the_sandboxs_own_server_comes_before_this_machines(scratch: &Scratch, _: &World) {
    serve(8000, 1);
    let _approver = Approver::attach(scratch);
    let script = "import socket
server = socket.create_server(('127.0.0.1', 8000))
socket.create_connection(('127.0.0.1', 8000)).sendall(b'its own')
print(server.accept()[0].recv(7))";
    Finished::of(&mut scratch.command(["exec", "python3", "-c", script])).says(&["its own"]);
    assert_eq!(scratch.connections(), [""; 0]);
}

fn exec_asks_on_its_own_terminal(scratch: &Scratch, _: &World) {
    let terminal = Terminal::open(scratch, ["exec", "-c", "curl -fs one.test & curl -fs two.test; wait"]);
    terminal.wait_for_text("[p] This project");
    wait_for("both questions", || scratch.listing(&["approvals", "list"]).len() == 2);
    terminal.send("p\r");
    terminal.wait_until("the second question", |screen| screen.matches("Answer [n]").count() == 2);
    terminal.send("y\r");
    assert_eq!((terminal.wait_for_exit(), terminal.screen().matches("reached").count()), (0, 2));
    assert_eq!(scratch.listing(&["approvals", "grants"]).len(), 1);
}

fn once_lets_through_only_the_command_that_was_shown(scratch: &Scratch, world: &World) {
    let (approver, shown) = (Approver::attach(scratch), scratch.start(&[], "curl -fs api.test"));
    let first = approver.next_approval();
    let request = r"printf 'POST / HTTP/1.0\r\n\r\n' >&3; echo sent; cat <&3";
    let other = scratch.start(&[], &format!("exec 3<>/dev/tcp/api.test/80; {request}"));
    other.wait_for_output("sent");
    scratch.run(["approvals", "approve", first["id"].as_str().unwrap()]).success();
    shown.finish().says(&["reached"]);
    assert!(approver.deny()["command"].as_str().unwrap().contains("POST"));
    other.finish().says(&["403"]);
    assert_eq!(world.saw("http", "method"), ["GET"]);
}

fn the_only_prompt_outlasts_its_client(scratch: &Scratch, _: &World) {
    let terminal = Terminal::open(scratch, ["exec", "-c", "curl -sm 0.3 api.test; echo gave up"]);
    terminal
        .wait_until("both", |screen| screen.contains("Answer [n]") && screen.matches("gave up").count() == 2);
    terminal.send("y\r");
    terminal.wait_for_text("Run it again");
    scratch.exec(&[], "curl -fs api.test").says(&["reached"]);
}

fn a_shell_is_told_at_once(scratch: &Scratch, _: &World) {
    let terminal = Terminal::open(scratch, ["shell"]);
    terminal.wait_for_text("$");
    terminal.send("curl -s https://evil.test; python3 -m http.server 8000\r");
    terminal.wait_until("both notices", |it| {
        it.contains("evil.test:443 was refused") && it.contains("localhost:8000")
    });
}
