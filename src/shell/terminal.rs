//! A process of this machine on a pseudo-terminal.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use bytes::Bytes;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot, watch};

use super::{host, pipe};
use crate::failure::{OrFail, Result};
use crate::ids::RunId;
use crate::provider::{Terminal, TerminalSize};

/// The first argument with which this program starts a session on its stdin and becomes another program.
/// Doing that between fork and exec would take `unsafe`.
const TRAMPOLINE: &str = "__take-terminal";
/// How long a quiet terminal is read after its command has exited, as a background job may hold it open.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

/// Call first in `main`. Returns only if this process was not started by [`spawn_on_terminal`].
pub fn take_terminal_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == TRAMPOLINE)
        && let Some(program) = arguments.next()
    {
        let session = rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(io::stdin()));
        let error = session
            .map_or_else(io::Error::from, |()| std::process::Command::new(&program).args(arguments).exec());
        eprintln!("hermes-sandbox: could not start {} on a terminal: {error}.", program.display());
        std::process::exit(125);
    }
}

/// The process gets only the variables that were set on `command`. A hang-up kills the run.
/// `keep` is dropped when it has ended.
pub fn spawn_on_terminal(
    command: &Command,
    run: RunId,
    size: TerminalSize,
    keep: impl Send + 'static,
) -> Result<Terminal> {
    let (master, mut child) = start(command.as_std(), size).or_fail("open a terminal")?;
    let (input, mut keys) = mpsc::channel::<Bytes>(16);
    let (screen, output) = mpsc::channel(4);
    let (size, mut sizes) = watch::channel(size);
    let (exited, exit_code) = oneshot::channel();
    tokio::spawn(async move {
        let (leader, _keep) = (child.id(), keep);
        let typing = async {
            while let Some(bytes) = keys.recv().await {
                let _ = write_all(&master, &bytes).await;
            }
        };
        let resizing = async {
            while sizes.changed().await.is_ok() {
                let _ = resize(master.get_ref(), *sizes.borrow_and_update());
            }
            std::future::pending().await
        };
        let showing = async {
            let mut has_exited = false;
            loop {
                tokio::select! {
                    read = read(&master) => match read {
                        Some(bytes) => drop(screen.send(bytes).await),
                        None => break,
                    },
                    _ = child.wait(), if !has_exited => has_exited = true,
                    () = tokio::time::sleep(LAST_OUTPUT), if has_exited => break,
                }
            }
            let _ = child.wait().await;
        };
        let hung_up = tokio::select! { () = typing => true, () = resizing => true, () = showing => false };
        drop((master, screen));
        if hung_up {
            host::kill(&run, leader).await;
        }
        let _ = exited.send(child.wait().await.map_or(125, host::exit_code));
    });
    Ok(Terminal { input, output, size, exit_code })
}

fn start(wanted: &std::process::Command, size: TerminalSize) -> io::Result<(AsyncFd<OwnedFd>, Child)> {
    #[cfg(target_os = "linux")]
    let (flags, this_program) = (OpenptFlags::CLOEXEC, "/proc/self/exe");
    #[cfg(not(target_os = "linux"))]
    let (flags, this_program) = (OpenptFlags::empty(), std::env::current_exe()?);
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | flags)?;
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = File::from(rustix::fs::open(pty::ptsname(&master, [])?, flags, Mode::empty())?);
    resize(&master, size)?;
    rustix::io::ioctl_fionbio(&master, true)?;

    host::stop_ignoring_signals();
    let mut command = Command::new(this_program);
    command.arg(TRAMPOLINE).arg(wanted.get_program()).args(wanted.get_args());
    command.env_clear().envs(wanted.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(wanted.get_current_dir().unwrap_or("/".as_ref()));
    command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
    Ok((pipe::watch(master, Interest::READABLE | Interest::WRITABLE)?, command.spawn()?))
}

fn resize(master: &OwnedFd, size: TerminalSize) -> io::Result<()> {
    Ok(tcsetwinsize(master, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

/// `None` once no process has the terminal open, which Linux reports as an error.
async fn read(master: &AsyncFd<OwnedFd>) -> Option<Bytes> {
    let mut buffer = [0; 8192];
    let length =
        master.async_io(Interest::READABLE, |fd| Ok(rustix::io::read(fd, &mut buffer)?)).await.ok()?;
    (length > 0).then(|| Bytes::copy_from_slice(&buffer[..length]))
}

async fn write_all(master: &AsyncFd<OwnedFd>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let mut ready = master.writable().await?;
        if ready.ready().is_write_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if let Ok(written) = ready.try_io(|fd| Ok(rustix::io::write(fd, bytes)?)) {
            bytes = &bytes[written?..];
        }
    }
    Ok(())
}
