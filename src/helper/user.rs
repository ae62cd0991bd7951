//! Becomes another user and then another program. An engine can start a process as a user, but takes every
//! capability from one who is not root.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// `USER GROUP MASK PROGRAM…`, the first three as numbers. The program and its descendants keep those of our
/// capabilities that are in the mask.
pub fn switch(mut arguments: impl Iterator<Item = OsString>) -> io::Result<()> {
    let mut number = || {
        let word = arguments.next().and_then(|word| word.to_str()?.parse::<u32>().ok());
        word.filter(|number| *number != u32::MAX).ok_or(io::ErrorKind::InvalidInput)
    };
    let (user, group, mask) = (Uid::from_raw(number()?), Gid::from_raw(number()?), number()?);
    let kept = thread::capabilities(None)?.permitted & CapabilitySet::from_bits_truncate(mask.into());
    thread::set_keep_capabilities(true)?;
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)?;
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    for capability in kept {
        thread::configure_capability_in_ambient_set(capability, true)?;
    }
    Err(Command::new(arguments.next().unwrap_or_default()).args(arguments).exec())
}
