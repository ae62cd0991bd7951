//! Makes the jail's namespaces and its empty root, with a process 1 that only reaps. The warden joins all but the
//! namespace of processes, so nothing inside can see it.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, WaitOptions};
use rustix::thread::{self, CapabilitySet, UnshareFlags};

use super::calls;
use super::cgroup::Cgroups;
use super::filter::{self, Sockets};
use super::mounts::{EMPTY_FILE, Mounts};
use super::rewrites::Rewrites;
use crate::executor::HELPERS;
use crate::helper::netlink::{Netlink, Topic};
use crate::helper::{capture, station};
use crate::provider_api::Descriptors;
use crate::providers::jail::apparmor;
use crate::providers::jail::layout::Layout;
use crate::providers::jail::warden::orders::Limits;
use crate::providers::jail::warden::walls::{Walls, during};

/// A copy: through `/proc/PID/exe`, a command could change the mode of the host's own program.
const HELPER: &str = "/.hermes-sandbox/helper";
/// Any folder would do, as the host's mounts are dropped afterwards.
const BUILDING_SITE: &str = "/dev";
/// Root needs no capability to write in these.
const KERNEL_CONTROLS: [&str; 6] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi"];

pub struct Namespaces {
    /// Process 1 ends when this closes, and with it all inside.
    lifeline: Option<PipeWriter>,
    rewrites: Option<Rewrites>,
    /// Dropped before the cgroups, as it goes back to where their paths are.
    mounts: Mounts,
    cgroups: Cgroups,
    most_processes: u64,
}

impl Namespaces {
    pub fn new(cgroups: Cgroups, limits: Limits) -> io::Result<Self> {
        enter_user_namespace().map_err(during("make a user namespace"))?;
        let kinds = UnshareFlags::NEWPID | UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
        calls::unshare(kinds | UnshareFlags::NEWNS).map_err(during("make its namespaces"))?;
        calls::bring_up_loopback().map_err(during("bring up its loopback"))?;
        let (host, host_processes) = (File::open("/proc/self/ns/mnt")?, File::open("/proc")?);
        calls::unshare(UnshareFlags::NEWNS)?;
        let jail = File::open("/proc/self/ns/mnt")?;
        make_root().map_err(during("make its root"))?;
        let lifeline = start_init().map_err(during("mount its /proc"))?;
        process::pivot_root(".", ".")
            .and_then(|()| mount::unmount(".", UnmountFlags::DETACH))
            .map_err(during("enter its root"))?;
        let mounts = Mounts::new(host, jail).map_err(during("close its root"))?;

        // We keep the capabilities that we have, and no program that we start gets any.
        for number in 0..u64::BITS {
            match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
                Err(Errno::INVAL) => break,
                removed => removed?,
            }
        }
        filter::apply(Sockets::Confined).map_err(during("filter its system calls"))?;
        let (lifeline, rewrites) = (Some(lifeline), Rewrites::intercept(host_processes));
        Ok(Self { lifeline, rewrites, mounts, cgroups, most_processes: limits.processes })
    }
}

impl Walls for Namespaces {
    fn arrange(&mut self, layout: Layout) -> io::Result<Vec<PathBuf>> {
        self.mounts.arrange(&layout)
    }

    fn refresh(&mut self) -> io::Result<()> {
        self.mounts.refresh()
    }

    fn descriptors(&self, wanted: Descriptors) -> io::Result<Vec<OwnedFd>> {
        Ok(match wanted {
            Descriptors::Capture => vec![capture::install()?.0],
            Descriptors::Station => {
                let tables = [Netlink::open(Topic::Sockets)?.0, File::open("/proc")?.into()];
                tables.into_iter().chain(station::open_ends()?).collect()
            }
            Descriptors::Socket { is_ipv6 } => {
                let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                vec![socket_with(
                    family,
                    SocketType::STREAM,
                    SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
                    None,
                )?]
            }
        })
    }

    fn helper(&self) -> io::Result<Command> {
        let (mut command, join_cgroups, most) =
            (Command::new(HELPER), self.cgroups.entrance()?, self.most_processes);
        calls::before_exec(command.arg0("hermes-sandbox-helper"), move || {
            process::setsid()?;
            // It counts only this user namespace's, and needs no cgroup.
            let most = process::getrlimit(Resource::Nproc).maximum.into_iter().chain([most]).min();
            process::setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?;
            join_cgroups()
        });
        Ok(command)
    }

    fn wait_for(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.rewrites.as_ref().map_or(Ok(()), |rewrites| rewrites.serve_until(socket))
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        self.lifeline = None;
        while !matches!(process::wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
    }
}

fn enter_user_namespace() -> io::Result<()> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    calls::unshare(UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    // Commands inherit the installed copy's exception from AppArmor, and must not get to use it.
    if apparmor::is_installed_copy() {
        fs::write("/proc/sys/user/max_user_namespaces", "0")?;
    }
    Ok(())
}

/// It becomes the current directory.
fn make_root() -> io::Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount::mount("tmpfs", BUILDING_SITE, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
    process::chdir(BUILDING_SITE)?;
    let here = |path: &'static str| Path::new(path.trim_start_matches('/'));
    [here("/proc")].into_iter().chain(here(HELPER).parent()).try_for_each(fs::create_dir)?;
    File::create(here(EMPTY_FILE))?;
    let mut helper = File::options().write(true).create_new(true).mode(0o555).open(here(HELPER))?;
    match HELPERS
        .iter()
        .find(|(architecture, _, program)| *architecture == std::env::consts::ARCH && !program.is_empty())
    {
        Some((.., program)) => helper.write_all(program),
        None => io::copy(&mut File::open("/proc/self/exe")?, &mut helper).map(drop),
    }
}

/// Only a process in the namespace can mount its `/proc`.
fn start_init() -> io::Result<PipeWriter> {
    let ((mut held, lifeline), (mut report, mut reporter)) = (io::pipe()?, io::pipe()?);
    let lifeline = calls::fork(lifeline, move || {
        // It has our capabilities and our descriptors.
        let closed = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        let mounted = closed.and_then(|()| mount::mount("proc", "proc", "proc", flags, None));
        let _ = reporter.write_all(&mounted.err().map_or(0, Errno::raw_os_error).to_ne_bytes());
        calls::ignore_children();
        let _ = held.read_to_end(&mut Vec::new());
    })?;
    let mut code = [0; 4];
    report.read_exact(&mut code)?;
    if let code @ 1.. = i32::from_ne_bytes(code) {
        return Err(io::Error::from_raw_os_error(code));
    }
    for path in KERNEL_CONTROLS.map(|name| Path::new("proc").join(name)).iter().filter(|path| path.exists()) {
        mount::mount_bind(path, path)?;
        calls::restrict_mounts(
            rustix::fs::open(path, rustix::fs::OFlags::PATH, 0.into())?,
            libc::MOUNT_ATTR_RDONLY,
        )?;
    }
    Ok(lifeline)
}
