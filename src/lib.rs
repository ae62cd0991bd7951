//! The `hermes-sandbox` program. Its interface is the command line; this library has no other.

mod client;
mod config;
mod failure;
mod guard;
mod ids;
mod protocol;
mod provider;
mod shell;
mod state;
mod text;
