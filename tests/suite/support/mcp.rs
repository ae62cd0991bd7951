//! The least of an MCP client, for tests that are about what a tool does.

use std::process::Stdio;

use serde_json::{Value, json};

use super::{Running, Scratch, wait_for_some};

pub struct Mcp {
    server: Running,
    calls: u64,
    pub instructions: String,
}

impl Mcp {
    pub fn start(scratch: &Scratch) -> Self {
        Self::start_with(scratch, &[])
    }

    pub fn start_with(scratch: &Scratch, flags: &[&str]) -> Self {
        let server = Running::start(scratch.command(["mcp"]).args(flags).stdin(Stdio::piped()));
        let mut mcp = Self { server, calls: 0, instructions: String::new() };
        let client = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        let id = mcp.send("initialize", client);
        mcp.instructions = mcp.result(id)["instructions"].as_str().unwrap().into();
        mcp.notify("notifications/initialized", json!({}));
        mcp
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.server.send(format!("{}\n", json!({"jsonrpc": "2.0", "method": method, "params": params})));
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.calls += 1;
        self.server.send(format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": self.calls, "method": method, "params": params})
        ));
        self.calls
    }

    /// The structured result, with its `text` and whether it `failed`.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.send("tools/call", json!({"name": tool, "arguments": arguments}));
        let result = self.result(id);
        let mut fields = result["structuredContent"].clone();
        (fields["text"], fields["failed"]) =
            (result["content"][0]["text"].clone(), (result["isError"] == true).into());
        fields
    }

    /// The text of a call that succeeds.
    #[track_caller]
    pub fn text(&mut self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments);
        assert_eq!(result["failed"], false, "{result}");
        result["text"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn fails(&mut self, tool: &str, arguments: Value, words: &str) {
        let result = self.call(tool, arguments);
        assert!(result["failed"] == true && result["text"].as_str().unwrap().contains(words), "{result}");
    }

    #[track_caller]
    pub fn result(&self, id: u64) -> Value {
        wait_for_some("the tool's result", || self.result_so_far(id))
    }

    pub fn result_so_far(&self, id: u64) -> Option<Value> {
        let stdout = self.server.stdout();
        let mut messages = stdout.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.find(|message| message["id"] == id).map(|message| message["result"].clone())
    }
}
