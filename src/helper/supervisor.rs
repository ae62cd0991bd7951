//! The parent of one command at a time. It adopts the command's orphans, so its descendants are exactly that
//! run's processes. If the helper dies it kills the command, or reads what a job prints until that ends.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions};
use serde::{Deserialize, Serialize};

use super::channel::{WithDescriptors, send_with};
use super::frame::{self, Kind};
use super::limits::Limits;
use super::lookup::find_program;
use super::message::{Program, REQUEST_VARIABLE};
use super::os_text::to_os;
use super::processes;

pub const SUPERVISE: &str = "__supervise";
/// Makes stdin the controlling terminal and becomes another program.
pub const TAKE_TERMINAL: &str = "__take-terminal";

#[derive(Serialize, Deserialize)]
pub enum Instruction {
    /// With stdin, stdout and stderr, then the reading ends of any pipes among the last two.
    Start {
        program: Box<Program>,
        is_terminal: bool,
    },
    Kill,
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    Unstarted(String),
    Exited(i32),
    /// No process of the run remains.
    Emptied,
    Killed(Vec<String>),
}

/// The helper's end.
pub struct Supervisor {
    pub socket: UnixStream,
    pub id: i32,
}

impl Supervisor {
    pub fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = this_program()?;
        command.arg(SUPERVISE).env_remove(REQUEST_VARIABLE).current_dir("/");
        let child =
            command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        // Supervisors are the helper's only children, so this waits for those that have ended.
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        Ok(Self { socket, id: child.id().cast_signed() })
    }

    /// `None` once it has died.
    pub fn next(&mut self) -> Option<Notice> {
        frame::decode(&frame::read(&mut self.socket).ok()??.1).ok()
    }
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, descriptors: &[OwnedFd]) -> io::Result<()> {
    let frame = frame::data(Kind::Message, 0, &frame::encode(message)?);
    let sent = send_with(socket, &frame, descriptors)?;
    socket.write_all(&frame[sent..])
}

pub fn this_program() -> io::Result<Command> {
    // This path holds even when the file has been deleted or replaced.
    let path = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(path);
    command.arg0("hermes-sandbox-helper");
    Ok(command)
}

pub fn take_terminal(mut arguments: impl Iterator<Item = OsString>) -> io::Result<()> {
    process::setsid()?;
    process::ioctl_tiocsctty(io::stdin())?;
    Err(Command::new(arguments.next().unwrap_or_default()).args(arguments).exec())
}

pub fn supervise() -> io::Result<()> {
    static LEADER: AtomicI32 = AtomicI32::new(0);
    static IS_IN_FOREGROUND: AtomicBool = AtomicBool::new(false);
    let own = process::setsid()?;
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(own))?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let tell = |notice| _ = send(&socket, &notice, &[]);
    // Only Linux hands us the orphans. Elsewhere the process group has to do.
    let is_in_group = |group| !cfg!(target_os = "linux") && group == LEADER.load(SeqCst);
    let kill = || processes::kill(|it| it.parent == own.as_raw_pid() || is_in_group(it.group));

    let group_remains = move |leader: Pid| {
        is_in_group(leader.as_raw_pid()) && process::test_kill_process_group(leader).is_ok()
    };

    let (started, leaders) = mpsc::channel::<Pid>();
    let reap = move || {
        for leader in leaders {
            loop {
                match process::wait(WaitOptions::empty()) {
                    Ok(Some((pid, status))) if pid == leader && IS_IN_FOREGROUND.swap(false, SeqCst) => {
                        let signalled = 128 + status.terminating_signal().unwrap_or(0);
                        tell(Notice::Exited(status.exit_status().unwrap_or(signalled)));
                    }
                    Ok(_) | Err(Errno::INTR) => {}
                    Err(_) if group_remains(leader) => thread::sleep(std::time::Duration::from_millis(100)),
                    Err(_) => break tell(Notice::Emptied),
                }
            }
        }
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, reap)?;
        let (mut instructions, mut pipes) = (WithDescriptors(&socket, Vec::new()), Vec::new());
        while let Ok(Some((_, payload))) = frame::read(&mut instructions) {
            let Ok(Instruction::Start { program, is_terminal }) = frame::decode(&payload) else {
                tell(Notice::Killed(kill()));
                continue;
            };
            let mut descriptors = std::mem::take(&mut instructions.1).into_iter();
            match spawn(&program, is_terminal, &mut descriptors) {
                Ok(leader) => {
                    LEADER.store(leader.as_raw_pid(), SeqCst);
                    IS_IN_FOREGROUND.store(true, SeqCst);
                    let _ = started.send(leader);
                }
                Err(error) => tell(Notice::Unstarted(format!("{}: {error}", program.path))),
            }
            pipes = descriptors.collect();
        }
        if IS_IN_FOREGROUND.load(SeqCst) {
            kill();
        }
        drop(started);
        for pipe in pipes {
            rustix::io::ioctl_fionbio(&pipe, false)?;
            thread::Builder::new()
                .spawn_scoped(scope, move || io::copy(&mut File::from(pipe), &mut io::sink()))?;
        }
        Ok(())
    })
}

fn spawn(
    program: &Program,
    is_terminal: bool,
    streams: &mut impl Iterator<Item = OwnedFd>,
) -> io::Result<Pid> {
    let (name, arguments) = program.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let folders = program.env.iter().find(|(name, _)| name == "PATH").map(|(_, folders)| folders.as_str());
    let path = match program.clears_env {
        true => find_program(&program.path, folders, to_os(&program.cwd)).ok_or(Errno::NOENT)?,
        false => program.path.as_str().into(),
    };
    let mut command = if is_terminal { this_program()? } else { Command::new(&path) };
    if is_terminal {
        command.arg(TAKE_TERMINAL).arg(&path)
    } else {
        command.arg0(name).process_group(0)
    };
    if program.clears_env {
        command.env_clear();
    }
    command.envs(program.env.iter().map(|(name, value)| (name, to_os(value))));
    // `pre_exec` makes the start a fork, which is slower.
    program.limits.iter().for_each(Limits::apply_open_files);
    if let Some(limits) =
        program.limits.as_ref().map(Limits::attainable).filter(|limits| *limits != Limits::own())
    {
        #[allow(unsafe_code, reason = "a limit that this process took on itself could not be raised again")]
        // SAFETY: `apply` makes only system calls, so it is safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                limits.apply();
                Ok(())
            });
        }
    }
    let mut stream = || streams.next().ok_or(Errno::MFILE);
    command
        .args(arguments)
        .current_dir(to_os(&program.cwd))
        .stdin(stream()?)
        .stdout(stream()?)
        .stderr(stream()?);
    Ok(Pid::from_child(&command.spawn()?))
}
