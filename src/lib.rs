//! The `hermes-sandbox` program. Its interface is the command line; this library has no other.

mod changes;
mod cli;
mod client;
mod code;
mod config;
mod conformance;
mod daemon;
mod egress;
mod engine;
mod executor;
mod failure;
mod guard;
mod helper;
mod http;
mod ids;
mod integrate;
mod mcp;
mod memory;
mod protocol;
mod provider_api;
mod providers;
mod setup;
mod state;
mod text;
mod tui;

pub use cli::main;
