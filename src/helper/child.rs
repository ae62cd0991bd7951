//! Starts a program under a supervisor, with its pipes or its terminal, and keeps the next ones ready.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::pty;
use rustix::termios::{Winsize, tcsetwinsize};

use super::channel::locked;
use super::files::draft_name;
use super::message::{Exec, Program, Streams, TerminalSize};
use super::supervisor::{Instruction, Supervisor, send};

const MOST_IDLE_SUPERVISORS: usize = 2;

pub struct Child {
    pub supervisor: Supervisor,
    pub stdin: Option<File>,
    /// Non-blocking, but for a terminal.
    pub outputs: [Option<File>; 2],
    /// A shell's setup and report.
    pub files: Option<[PrivateFile; 2]>,
}

#[derive(Default)]
pub struct Spares {
    supervisors: Mutex<Vec<Supervisor>>,
    shell: Mutex<Option<(Program, Child)>>,
}

impl Spares {
    pub fn child_for(&self, exec: &Exec) -> io::Result<Child> {
        let is_usable =
            |(program, child): &(Program, Child)| *program == exec.program && is_silent(&child.supervisor);
        let spare = exec.keeps_spare.then(|| locked(&self.shell).take()).flatten().filter(is_usable);
        let Some((_, child)) = spare else {
            let has_stdin = exec.setup.is_some() || exec.has_input;
            return self.spawn(exec.program.clone(), exec.setup.as_deref(), has_stdin, exec.streams);
        };
        write_setup(child.files.as_ref(), exec.setup.as_deref()).map(|()| child)
    }

    pub fn start(&self, shell: Program) {
        let mut spare = locked(&self.shell);
        if spare.is_none() {
            *spare =
                self.spawn(shell.clone(), Some(""), true, Streams::Apart).ok().map(|child| (shell, child));
        }
    }

    pub fn put_back(&self, supervisor: Supervisor) {
        let mut idle = locked(&self.supervisors);
        idle.push(supervisor);
        idle.truncate(MOST_IDLE_SUPERVISORS);
    }

    fn spawn(
        &self,
        mut program: Program,
        setup: Option<&str>,
        has_stdin: bool,
        streams: Streams,
    ) -> io::Result<Child> {
        let files = if setup.is_some() { Some([PrivateFile::new()?, PrivateFile::new()?]) } else { None };
        // A shell on a terminal reads it at once.
        write_setup(files.as_ref(), setup)?;
        program.argv.extend(files.iter().flatten().map(|file| file.path.clone()));
        if setup.is_some() {
            hide_bash_env(&mut program);
        }
        let (stdin, outputs, theirs) = match streams {
            Streams::Terminal(size) => {
                let (master, slave) = open_terminal(size)?;
                let theirs = vec![slave.try_clone()?, slave.try_clone()?, slave];
                (Some(master.try_clone()?), [Some(master), None], theirs)
            }
            _ => {
                let (their_stdin, stdin) = if has_stdin {
                    pipe().map(|(reader, writer)| (reader, Some(writer)))?
                } else {
                    (File::open("/dev/null")?, None)
                };
                let ((stdout, their_stdout), (stderr, their_stderr)) = (pipe()?, pipe()?);
                [&stdout, &stderr].into_iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
                let their_stderr =
                    if streams == Streams::Merged { their_stdout.try_clone()? } else { their_stderr };
                let theirs =
                    [their_stdin, their_stdout, their_stderr, stdout.try_clone()?, stderr.try_clone()?];
                (stdin, [Some(stdout), Some(stderr)], theirs.map(OwnedFd::from).into())
            }
        };
        let idle = locked(&self.supervisors).pop().filter(is_silent);
        let supervisor = idle.map_or_else(Supervisor::start, Ok)?;
        let is_terminal = matches!(streams, Streams::Terminal(_));
        send(&supervisor.socket, &Instruction::Start { program: program.into(), is_terminal }, &theirs)?;
        Ok(Child { supervisor, stdin, outputs, files })
    }
}

fn write_setup(files: Option<&[PrivateFile; 2]>, text: Option<&str>) -> io::Result<()> {
    files.zip(text).map_or(Ok(()), |([setup, _], text)| (&setup.file).write_all(text.as_bytes()))
}

/// `assets/session.sh` reads that file in its own way, and not ahead of a run.
fn hide_bash_env(shell: &mut Program) {
    let given = shell.env.iter().find(|(name, _)| name == "BASH_ENV").map(|(_, file)| file.clone());
    if let Some(file) = given.or_else(|| std::env::var("BASH_ENV").ok().filter(|_| !shell.clears_env)) {
        shell.env.extend([("BASH_ENV".into(), String::new()), ("__hs_bash_env".into(), file)]);
    }
}

/// False if it, or the shell that it holds ready, has been killed.
fn is_silent(supervisor: &Supervisor) -> bool {
    poll(&mut [PollFd::new(&supervisor.socket, PollFlags::IN)], Some(&Default::default())) == Ok(0)
}

fn pipe() -> io::Result<(File, File)> {
    io::pipe().map(|(reader, writer)| (OwnedFd::from(reader).into(), OwnedFd::from(writer).into()))
}

fn open_terminal(size: TerminalSize) -> io::Result<(File, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let master = File::from(rustix::fs::open("/dev/ptmx", flags, Mode::empty())?);
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let slave = rustix::fs::open(pty::ptsname(&master, [])?, flags, Mode::empty())?;
    resize(&master, size).map(|()| (master, slave))
}

pub fn resize(master: &File, size: TerminalSize) -> io::Result<()> {
    Ok(tcsetwinsize(master, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

/// A file that a shell can open by path. On Linux it is in memory, out of reach of a full disk or `rm -rf /tmp`.
pub struct PrivateFile {
    pub file: File,
    path: String,
}

impl PrivateFile {
    fn new() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Ok(own) = fs::read_link("/proc/self")
            && let Ok(file) = rustix::fs::memfd_create("hermes-sandbox", rustix::fs::MemfdFlags::CLOEXEC)
        {
            let path = format!("/proc/{}/fd/{}", own.display(), std::os::fd::AsRawFd::as_raw_fd(&file));
            return Ok(Self { file: file.into(), path });
        }
        let path = std::env::temp_dir().join(draft_name()).to_string_lossy().into_owned();
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        Ok(Self { file, path })
    }
}

impl Drop for PrivateFile {
    fn drop(&mut self) {
        if !self.path.starts_with("/proc/") {
            let _ = fs::remove_file(&self.path);
        }
    }
}
