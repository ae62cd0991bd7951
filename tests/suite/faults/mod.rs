//! Faults. Each ends in a clear error, with no run repeated, no approval granted and nothing leaked, and
//! the next command works. `benches/soak` runs every test with `faults` in its path ten times over.

mod container;
mod helper;
mod instance;
mod transfers;

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Approver, BINARY, Finished, Running, Scratch, Terminal, is_alive, wait_for};

/// Counts its starts, and leaves a child for the kill to find.
const LONG_RUN: &str = "echo start >>starts; sleep 600 & echo $! >child; echo $$ >shell; wait";

const IN_SESSION: &[&str] = &["--session", "s", "--project", "."];

fn assert_ran_once_and_left_nothing(scratch: &Scratch) {
    let pids = ["shell", "child"].map(|name| scratch.pid_in(name));
    wait_for("the run's processes to end", || !pids.into_iter().any(is_alive));
    assert_eq!(scratch.exec(&[], "cat starts").success().stdout, "start\n");
}

fn send(socket: &mut UnixStream, message: &Value) {
    let text = message.to_string();
    socket.write_all(&[b"m", &(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat()).unwrap();
}

fn receive(socket: &mut UnixStream) -> Value {
    let mut header = [0; 5];
    socket.read_exact(&mut header).unwrap();
    let mut payload = vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize];
    socket.read_exact(&mut payload).unwrap();
    serde_json::from_slice(&payload).unwrap()
}

fn socket_of(scratch: &Scratch) -> String {
    scratch.exec(&[], "true").success();
    scratch.daemon()["socket"].as_str().unwrap().into()
}

#[test]
fn the_daemon_is_killed_under_a_run_and_an_approval() {
    let scratch = Scratch::new();
    scratch.write("build/a", "");
    let run = scratch.start(&[], LONG_RUN);
    let approver = Approver::attach(&scratch);
    let waiting = scratch.start(&[], "rm -rf build");
    approver.next_approval();
    scratch.pid_in("shell");
    scratch.kill_daemon();
    [run, waiting].into_iter().for_each(|run| drop(run.finish().fails(125, &["Lost the daemon"])));
    assert_ran_once_and_left_nothing(&scratch);
    assert!(scratch.work().join("build/a").exists() && scratch.listing(&["log"])[0]["status"].is_null());
}

#[test]
fn the_caller_is_killed_or_interrupted_even_with_its_input_backed_up() {
    for signal in [Signal::KILL, Signal::INT] {
        let scratch = Scratch::new();
        let run = Running::start(
            scratch.command(["exec", "-i", "-c", LONG_RUN]).stdin(fs::File::open("/dev/zero").unwrap()),
        );
        scratch.pid_in("shell");
        run.signal(signal);
        run.finish().fails(if signal == Signal::INT { 130 } else { -9 }, &[]);
        assert_ran_once_and_left_nothing(&scratch);
        wait_for("the log to say so", || scratch.listing(&["log"])[0]["status"] == "interrupted");
    }
}

#[test]
fn the_tui_is_killed_under_its_own_run_and_an_approval() {
    let scratch = Scratch::new();
    scratch.write("build/a", "");
    let tui = Terminal::open(&scratch, [""; 0]);
    tui.wait_for_text("● ready");
    tui.send(format!("\r{LONG_RUN}\r"));
    scratch.pid_in("shell");
    let waiting = scratch.start(&[], "rm -rf build");
    tui.wait_for_text("Approve this command?");
    tui.signal(Signal::KILL);
    waiting.finish().fails(126, &["Nobody is there"]);
    assert_ran_once_and_left_nothing(&scratch);
    assert!(scratch.work().join("build/a").exists());
}

#[test]
fn the_daemon_is_stopped_under_a_run() {
    let scratch = Scratch::new();
    let run = scratch.start(&[], LONG_RUN);
    scratch.pid_in("shell");
    scratch.run(["daemon", "stop"]).success();
    run.finish().fails(130, &[]);
    assert_ran_once_and_left_nothing(&scratch);
}

#[test]
fn a_stalled_reader_holds_up_only_its_own_run_and_loses_no_byte() {
    stall_readers(&Scratch::new());
}

fn stall_readers(scratch: &Scratch) {
    let in_project = &["--project", "."][..];
    let stalled = |timeout, script| {
        let mut command =
            scratch.command([&["exec", "--timeout", timeout, "-c", script], in_project].concat());
        command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut slow = stalled("0", "head -c 100000000 /dev/zero; touch done");
    let mut limited = stalled("3", "echo $$ >shell; exec yes");
    let mut viewer = UnixStream::connect(socket_of(scratch)).unwrap();
    send(&mut viewer, &json!({"caller": {}, "action": {"watch": {"as_approver": false, "with_runs": true}}}));

    let is_there = format!("kill -0 {}", scratch.pid_in("shell"));
    wait_for("the time limit to end a run that nobody reads", || {
        scratch.exec(in_project, &is_there).code == 1
    });
    assert_eq!(
        scratch.exec(in_project, "head -c 20000000 /dev/zero").success().stdout_bytes.len(),
        20_000_000
    );
    assert!(!scratch.work().join("done").exists());
    let drain = |child: &mut std::process::Child| {
        (
            std::io::copy(child.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap(),
            child.wait().unwrap().code(),
        )
    };
    assert_eq!((drain(&mut slow), drain(&mut limited).1), ((100_000_000, Some(0)), Some(124)));
}

#[test]
fn garbage_on_the_socket_is_refused_and_harms_nobody() {
    let scratch = Scratch::new();
    let (socket, pid) = (socket_of(&scratch), scratch.daemon()["pid"].clone());
    let deep = [b"m\0\x01\0\0", &[b'['; 1 << 16][..]].concat();
    for garbage in
        [&b"GET / HTTP/1.1\r\n\r\n"[..], b"m\xff\xff\xff\xff", b"m\0\0\0\x02{}", b"i\0\0\0\x01x", &deep]
    {
        let mut stream = UnixStream::connect(&socket).unwrap();
        assert_eq!(receive(&mut stream)["protocol"], 1);
        stream.write_all(garbage).unwrap();
        assert!(receive(&mut stream)["failed"]["message"].is_string());
    }
    let _silent = UnixStream::connect(&socket).unwrap();
    scratch.exec(&[], "true").success();
    assert_eq!(scratch.daemon()["pid"], pid);
}

#[test]
#[ignore = "needs root, and the python rig: run tests/run"]
fn as_root_another_user_is_refused_even_through_open_folders() {
    let scratch = Scratch::new().with_rig("python");
    let socket = socket_of(&scratch);
    let connect = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.makefile('rb').read())";
    let stranger = || {
        Finished::of(
            scratch.program("/usr/bin/python3").args(["-c", connect, &socket]).current_dir("/").uid(65534),
        )
    };
    stranger().fails(1, &["Permission denied"]);
    for path in std::path::Path::new(&socket).ancestors().take_while(|path| path.starts_with(scratch.root()))
    {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    stranger().says(&["is another user"]);
    scratch.exec(&[], "true").success();
}

#[test]
fn a_retired_daemon_finishes_its_run_and_a_newer_client_hands_its_sessions_on() {
    replace_a_daemon_that_speaks(0);
    replace_a_daemon_that_speaks(1);
}

fn replace_a_daemon_that_speaks(protocol: u32) {
    let scratch = Scratch::new();
    scratch.exec(&["--session", "s"], "export KEPT=1").success();
    let run = scratch.start(&[], "echo $$ >shell; until [ -e go ]; do sleep 0.1; done; echo finished");
    scratch.pid_in("shell");
    let (socket, old) = (socket_of(&scratch), scratch.daemon()["pid"].as_i64().unwrap() as i32);

    // The real daemon behind the greeting of an older release.
    let mut real = UnixStream::connect(&socket).unwrap();
    receive(&mut real);
    fs::remove_file(&socket).unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let older = std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            send(&mut client, &json!({"protocol": protocol, "release": "0.0.1", "pid": old}));
            let mut request = [0; 13];
            if client.read_exact(&mut request).is_ok() {
                assert!(request.ends_with(br#""retire""#));
                drop(listener);
                send(&mut real, &json!("retire"));
                return send(&mut client, &receive(&mut real));
            }
        }
    });
    assert_eq!(scratch.exec(&["--session", "s"], "echo $KEPT").success().stdout, "1\n");
    older.join().unwrap();
    assert!(is_alive(old) && scratch.daemon()["pid"] != old);
    let changes = scratch.listing(&["changes"]);
    assert!(
        changes.len() == 1 && changes[0]["run_id"].is_string() && changes[0]["paths"][0]["path"] == "shell"
    );
    scratch.write("go", "");
    assert_eq!(run.finish().success().stdout, "finished\n");
    wait_for("the old daemon to leave", || !is_alive(old));
}

#[test]
#[ignore = "needs the mount namespaces of the hermes rig: run tests/run"]
fn a_full_disk_runs_nothing_unlogged_and_loses_no_entry() {
    let scratch = Scratch::new();
    let script = r#"
        mkdir disk && mount -t tmpfs -o size=256k none disk && export XDG_STATE_HOME=$PWD/disk || exit
        trap '"$0" daemon stop' EXIT
        "$0" exec -- true before || exit
        cat /dev/zero >disk/filler
        "$0" exec -- touch ran "$(seq -s / 3000)"
        echo "code $?"
        rm disk/filler
        "$0" exec -- true after && "$0" log"#;
    let finished = Finished::of(scratch.program("unshare").args(["-rm", "sh", "-c", script, BINARY]));
    finished.says(&["code 125", "Free some disk space", "Nothing was run", "true before", "true after"]);
    assert!(!scratch.work().join("ran").exists());
}

#[test]
#[ignore = "needs the pid namespaces of the hermes rig: run tests/run"]
fn a_caller_with_no_session_or_process_group_is_served() {
    let scratch = Scratch::new();
    let script = r#""$0" exec --session s -c 'cd /' && "$0" exec --session s -- pwd; "$0" daemon stop"#;
    let mut inside = scratch.program("unshare");
    Finished::of(inside.args(["-rpf", "--mount-proc", "sh", "-c", script, BINARY])).says(&["/\nStopped"]);
}
