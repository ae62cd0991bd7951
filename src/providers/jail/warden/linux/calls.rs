//! The system calls that have no safe wrapper. The warden has one thread, and those that need that say so.

#![allow(unsafe_code, reason = "neither the standard library nor rustix has a safe form of these")]

use std::ffi::{CString, c_long};
use std::io;
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::net::{AddressFamily, SocketType};
use rustix::thread::UnshareFlags;

fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    Some(result.into()).filter(|result| *result >= 0).ok_or_else(io::Error::last_os_error)
}

pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: only parting the table of descriptors from other threads' is unsound.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags - UnshareFlags::FILES) }?)
}

/// Runs `child` in a copy of this process, which then ends. Gives back `kept`, which the copy does not have.
pub fn fork<T>(kept: T, child: impl FnOnce()) -> io::Result<T> {
    // SAFETY: with one thread, no lock can be held in the copy.
    if checked(unsafe { libc::fork() })? == 0 {
        drop(kept);
        child();
        // SAFETY: it takes no pointer. Nothing of the parent's is dropped.
        unsafe { libc::_exit(0) }
    }
    Ok(kept)
}

/// The kernel then reaps this process's children as they end.
pub fn ignore_children() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

pub fn before_exec(command: &mut Command, step: impl FnMut() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: with one thread, no lock can be held between fork and exec.
    unsafe { command.pre_exec(step) };
}

/// Sets `MOUNT_ATTR_…` flags on a mount and all below it, and keeps the host's later mounts out of them.
pub fn restrict_mounts(tree: impl AsFd, attributes: u64) -> io::Result<()> {
    let wanted =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    let (tree, flags) = (tree.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    // SAFETY: both pointers are to values that outlive the call, and the size is that of the second.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &wanted, size_of_val(&wanted))
    })
    .map(drop)
}

pub fn bring_up_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: it is plain data, for which zeros are valid.
    let mut request: libc::ifreq = unsafe { zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as _));
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as _;
    // SAFETY: that request reads one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

/// Zero where the kernel has none.
pub fn landlock_version() -> c_long {
    const ASKS_FOR_VERSION: u32 = 1;
    // SAFETY: with that flag it reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASKS_FOR_VERSION) }.max(0)
}

/// From now on, that call of this process and its descendants waits for an answer through the descriptor, if the
/// argument points at the main heap.
pub fn intercept(call: c_long, argument: usize) -> io::Result<OwnedFd> {
    // The stack and the mappings lie above it, at the top of memory.
    let top_of_heap = (((&raw const call).addr() as u64 / 8 * 7) >> 32) as u32;
    let upper_half = (offset_of!(libc::seccomp_data, args) + argument * 8 + 4) as u32;
    let step = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let mut steps = [
        load(0),
        step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 0, 3),
        load(upper_half),
        step(libc::BPF_JMP | libc::BPF_JGT, top_of_heap, 1, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // With the second, a signal does not interrupt a call that we have taken up.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the program outlives the call, which copies it.
    let listener =
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })?;
    const SWITCHES_AT_ONCE: u64 = 1;
    // SAFETY: the descriptor is new, and that request takes a number. An older kernel refuses it, and is slower.
    unsafe {
        libc::ioctl(listener as _, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SWITCHES_AT_ONCE);
        Ok(OwnedFd::from_raw_fd(listener as _))
    }
}

/// Takes one waiting call. It goes on as usual, unless `is_done` says that it has succeeded already.
pub fn answer_call(listener: &OwnedFd, is_done: impl FnOnce(u32, [u64; 6]) -> bool) -> io::Result<()> {
    // SAFETY: it is plain data, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { zeroed() };
    // SAFETY: that request writes one `seccomp_notif`.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) })?;
    let flags =
        if is_done(call.pid, call.data.args) { 0 } else { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 };
    let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
    // SAFETY: that request reads one `seccomp_notif_resp`.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) }).map(drop)
}

/// A path in another process's memory.
pub fn read_path(process: u32, address: u64) -> Option<CString> {
    let mut bytes = [0u8; libc::PATH_MAX as usize];
    let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let theirs = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
    // SAFETY: it writes only to `bytes`, and stops at the end of the other's mapping.
    let length = unsafe { libc::process_vm_readv(process.cast_signed(), &ours, 1, &theirs, 1, 0) };
    Some(std::ffi::CStr::from_bytes_until_nul(bytes.get(..usize::try_from(length).ok()?)?).ok()?.into())
}
