//! The system calls that a jail refuses. Unix sockets, `ptrace` and nested namespaces are left alone, as real tools
//! need them.

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

const REFUSED: [i64; 9] = [
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];
/// On x86-64, a call with this bit is the same call under another number, and `ioctl` has one of its own.
const X32: i64 = 0x4000_0000;
const X32_IOCTL: i64 = X32 + 514;
const SOCKET_TYPE: u64 = 0xf;

#[derive(Clone, Copy, PartialEq)]
pub enum Sockets {
    /// All that a network namespace confines.
    Confined,
    OnlyUnix,
    /// Only connected pairs of streams, which can reach no path.
    OnlyPairs,
}

/// For this process and all that it starts. A program of another architecture, such as a 32-bit one, is killed.
pub fn apply(sockets: Sockets) -> io::Result<()> {
    seccompiler::apply_filter(&compile(sockets).map_err(io::Error::other)?).map_err(io::Error::other)
}

fn compile(sockets: Sockets) -> Result<BpfProgram, BackendError> {
    let when = |argument, test, value| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?])
    };
    let family = |test, family: i32| when(0, test, family as u64);
    let mut rules: BTreeMap<_, _> = REFUSED.map(|call| (call, Vec::new())).into();
    // These type into a terminal.
    let typing = vec![
        when(1, SeccompCmpOp::Eq, libc::TIOCSTI as _)?,
        when(1, SeccompCmpOp::Eq, libc::TIOCLINUX as _)?,
    ];
    rules.insert(libc::SYS_ioctl, typing.clone());
    let refused_sockets = match sockets {
        Sockets::Confined => vec![family(SeccompCmpOp::Eq, libc::AF_VSOCK)?],
        Sockets::OnlyUnix => vec![family(SeccompCmpOp::Ne, libc::AF_UNIX)?],
        Sockets::OnlyPairs => Vec::new(),
    };
    rules.insert(libc::SYS_socket, refused_sockets);
    if sockets == Sockets::OnlyPairs {
        let kinds = [libc::SOCK_DGRAM, libc::SOCK_RAW]
            .map(|it| when(1, SeccompCmpOp::MaskedEq(SOCKET_TYPE), it as u64));
        rules.insert(libc::SYS_socketpair, kinds.into_iter().collect::<Result<_, _>>()?);
    }
    if cfg!(target_arch = "x86_64") {
        let twins: Vec<_> = rules.iter().map(|(call, rules)| (call + X32, rules.clone())).collect();
        rules.extend(twins.into_iter().chain([(X32_IOCTL, typing)]));
    }
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}
