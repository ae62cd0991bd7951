//! A vendor's stand-in server, with a scratch user who has an account there.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::{Finished, Scratch};

/// As in `tests/standins/common.py`.
pub const KEY: &str = "standin-secret-0123456789";
pub const UNKNOWN_IMAGE: &str = "no-such-image";

pub struct Vendor {
    pub backend: &'static str,
    /// `tests/standins` holds `NAME_server.py` and `NAME_sdk.py`.
    pub standin: &'static str,
    pub key_variable: &'static str,
    pub image_setting: &'static str,
    /// Whether reattaching to a command gives the output that was missed.
    pub replays_output: bool,
}

pub fn script(name: &str) -> String {
    format!("{}/tests/standins/{name}.py", env!("CARGO_MANIFEST_DIR"))
}

pub struct Cloud {
    pub vendor: &'static Vendor,
    /// Declared before the server, so that its sandboxes are removed while that still answers.
    pub user: Scratch,
    server: Mutex<Server>,
}

struct Server {
    process: Child,
    replies: BufReader<ChildStdout>,
    _files: tempfile::TempDir,
}

impl Server {
    fn read<T: serde::de::DeserializeOwned>(&mut self) -> T {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the stand-in has died")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its stdin, which ends it.
        let _ = self.process.wait();
    }
}

impl Cloud {
    pub fn start(vendor: &'static Vendor) -> Self {
        let (user, files) = (Scratch::new().with_rig("cloud"), tempfile::tempdir().unwrap());
        let mut command = user.program(user.variable("CLOUD_PYTHON"));
        command.arg("-B").arg(script(&format!("{}_server", vendor.standin))).arg(files.path());
        command.current_dir(files.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut server = Server { process, replies, _files: files };
        for (name, value) in server.read::<BTreeMap<String, String>>() {
            user.env(&name, value);
        }
        let cloud = Self { vendor, user, server: Mutex::new(server) };
        cloud.configure("");
        cloud
    }

    /// `settings` are keys of `terminal`, written `a: 1, b: 2`.
    pub fn configure(&self, settings: &str) {
        self.configure_with(settings, "");
    }

    /// `ours` are keys of `hermes_sandbox`.
    pub fn configure_with(&self, settings: &str, ours: &str) {
        let terminal = format!("terminal: {{backend: {}, {settings}}}", self.vendor.backend);
        self.user.config(format!("{terminal}\nhermes_sandbox: {{{ours}}}\napprovals: {{mode: off}}\n"));
    }

    /// `hosts` are the entries of `allow_hosts`.
    pub fn allow(&self, hosts: &str) {
        self.configure_with("", &format!("network: ask, allow_hosts: [{hosts}]"));
    }

    /// Each network policy that the one running sandbox has had, as it was sent.
    pub fn policies(&self) -> Vec<Value> {
        self.running()["record"]["policies"].as_array().unwrap().clone()
    }

    pub fn running(&self) -> Value {
        self.sandboxes().into_iter().find(|sandbox| sandbox["state"] == "running").unwrap()
    }

    #[track_caller]
    pub fn exec(&self, script: &str) -> Finished {
        self.user.run(["exec", "-c", script])
    }

    /// Stops the user's one sandbox.
    pub fn stop(&self) {
        let id = self.user.run(["sandboxes", "list", "--json"]).json()[0]["id"].clone();
        self.user.run(["sandboxes", "stop", id.as_str().unwrap()]).success();
    }

    /// Sends an order to `StandIn.control`, and returns all that the stand-in knows.
    pub fn control(&self, order: Value) -> Value {
        let mut server = self.server.lock().unwrap();
        writeln!(server.process.stdin.as_mut().unwrap(), "{order}").unwrap();
        server.read()
    }

    /// `kind` is one of `StandIn.refusals`, or `lose_reply` or `late_outage` after the call has acted,
    /// or, for the operation `stream`, `cut`. A stand-in may take more kinds of its own.
    pub fn inject(&self, operation: &str, kind: &str, times: u32) {
        self.control(json!({"fault": {"operation": operation, "kind": kind, "times": times}}));
    }

    /// A fault that never struck has tested nothing.
    #[track_caller]
    pub fn assert_every_fault_struck(&self) {
        assert_eq!(self.listed("unmet"), [] as [Value; 0]);
    }

    /// Those that the vendor still holds, running or stopped.
    pub fn sandboxes(&self) -> Vec<Value> {
        self.listed("sandboxes").into_iter().filter(|sandbox| sandbox["state"] != "gone").collect()
    }

    /// The times, in seconds, at which `operation` was called.
    pub fn calls(&self, operation: &str) -> Vec<f64> {
        let calls = self.listed("calls").into_iter().filter(|call| call["operation"] == operation);
        calls.map(|call| call["time"].as_f64().unwrap()).collect()
    }

    pub fn listed(&self, key: &str) -> Vec<Value> {
        self.control(json!({}))[key].as_array().unwrap().clone()
    }

    /// Makes a file in the one running sandbox, as a signal to a command that waits for it.
    pub fn touch(&self, path: &str) {
        std::fs::write(format!("{}{path}", self.running()["root"].as_str().unwrap()), "").unwrap();
    }

    /// This backend's row of `backends --json`, given `flags` too.
    pub fn row(&self, flags: &[&str]) -> Value {
        let rows = self.user.run(["backends", "--json"].iter().chain(flags)).json();
        rows.as_array().unwrap().iter().find(|row| row["name"] == self.vendor.backend).unwrap().clone()
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        let violations =
            self.server.is_poisoned().then(Vec::new).unwrap_or_else(|| self.listed("violations"));
        if std::thread::panicking() {
            eprintln!("The stand-in refused: {violations:#?}");
        } else {
            assert_eq!(violations, [] as [Value; 0], "the client broke the vendor's rules");
        }
    }
}
