//! A person in another terminal, who watches for approvals and answers them.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Mutex;

use serde_json::Value;

use super::{Running, Scratch, wait_for, wait_for_some};

/// `approvals watch --json`. Dropping it detaches it.
pub struct Approver {
    watch: Running,
    scratch: Scratch,
    seen: Mutex<BTreeSet<String>>,
}

impl Approver {
    /// Returns once the daemon counts it.
    #[track_caller]
    pub fn attach(scratch: &Scratch) -> Self {
        let before = attached(scratch);
        let watch = Running::start(scratch.command(["approvals", "watch", "--json"]).stdin(Stdio::piped()));
        wait_for("the approver to attach", || attached(scratch) > before);
        Self { watch, scratch: scratch.clone(), seen: Mutex::default() }
    }

    /// Waits for an approval that has not been returned before.
    #[track_caller]
    pub fn next_approval(&self) -> Value {
        wait_for_some("an approval", || {
            let printed = self.watch.stdout();
            let mut approvals = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            approvals.find(|approval| self.seen.lock().unwrap().insert(approval["id"].to_string()))
        })
    }

    /// Approves the next approval once, and returns it.
    #[track_caller]
    pub fn approve(&self) -> Value {
        self.answer(&["approve"])
    }

    #[track_caller]
    pub fn deny(&self) -> Value {
        self.answer(&["deny"])
    }

    /// Runs `approvals VERB ID FLAGS…` for the next approval, and returns it.
    #[track_caller]
    pub fn answer(&self, verb_and_flags: &[&str]) -> Value {
        let approval = self.next_approval();
        let start = ["approvals", verb_and_flags[0], approval["id"].as_str().unwrap()];
        self.scratch.run(start.iter().chain(&verb_and_flags[1..])).success();
        approval
    }
}

impl Drop for Approver {
    fn drop(&mut self) {
        // A test's next step may rely on nobody being there.
        if !std::thread::panicking() && self.watch.is_running() {
            let before = attached(&self.scratch);
            self.watch.signal(rustix::process::Signal::KILL);
            wait_for("the approver to detach", || attached(&self.scratch) < before.max(1));
        }
    }
}

fn attached(scratch: &Scratch) -> u64 {
    let status = serde_json::from_str::<Value>(&scratch.run(["daemon", "status", "--json"]).stdout);
    status.ok().and_then(|status| status["approvers"].as_u64()).unwrap_or(0)
}
