//! Tests of the real binary, a module a topic. Those that need a rig are ignored unless `tests/run` runs them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod agents;
mod approvals;
mod changes;
mod cloud;
mod code;
mod coding;
mod config;
mod copy;
mod docker;
mod exec;
mod faults;
mod guard;
mod hermes;
#[cfg(target_os = "linux")]
mod jail;
mod jobs;
mod kubernetes;
mod local;
mod losses;
mod mcp;
mod mirror;
mod network;
mod operations;
mod plugins;
mod previews;
mod sandboxes;
mod shells;
mod singularity;
mod slurm;
mod ssh;
mod stored;
mod structure;
mod support;
mod sync;
mod tui;
mod typing;
mod wizard;
