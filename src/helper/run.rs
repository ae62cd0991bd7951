//! Sees one run through: its command to its exit, and then its job, if it leaves one, to its end.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::channel::{Inbound, Outbound, Received};
use super::child::{Child, Spares, resize};
use super::frame::{Kind, PIECE};
use super::message::{Answer, Exec, FromHelper, Streams};
use super::processes;
use super::relay::Relay;
use super::supervisor::{Instruction, Notice, Supervisor, send};
use super::write_order::WriteOrder;

/// How long the caller still gets output after the command has exited, for the likes of `> >(tee log)`.
const LATE_OUTPUT: Duration = Duration::from_millis(50);
const LOG_PERIOD: Duration = Duration::from_millis(200);
const LONGEST_REPORT: u64 = 16 << 20;

struct Run<'a> {
    id: &'a str,
    supervisor: Supervisor,
    relay: Relay<'a>,
    stopped: &'a io::PipeReader,
    code: Option<i32>,
    unstarted: Option<String>,
    is_empty: bool,
    is_killing: bool,
    survivors: Option<Vec<String>>,
}

pub fn run(
    exec: &Exec,
    child: io::Result<Child>,
    spares: &Spares,
    inbound: Inbound,
    stopped: io::PipeReader,
    direct: [Option<OwnedFd>; 2],
    changes: impl FnOnce() -> Option<Vec<u8>>,
) -> io::Result<Answer> {
    let outbound = inbound.outbound.clone();
    let Child { supervisor, stdin, outputs, files } = match child {
        Ok(child) => child,
        Err(error) => return Ok(Answer::Unstarted(error.to_string())),
    };
    let is_terminal = matches!(exec.streams, Streams::Terminal(_));
    let mut relay = Relay::new(&outbound, outputs, direct, &stopped);
    relay.order = (exec.streams == Streams::Ordered).then(|| WriteOrder::watch(&relay.pipes)).flatten();
    if let Some(mut stdin) = stdin.as_ref().filter(|_| files.is_some() && !is_terminal) {
        // A shell that did not start is reported by its supervisor.
        let _ = stdin.write_all(b"\n");
    }
    let stdin = stdin.filter(|_| exec.has_input).map(Arc::new);
    let terminal = stdin.clone().filter(|_| is_terminal);
    if let Some(stdin) = stdin {
        let (weak, held) = (Arc::downgrade(&stdin), Some(stdin).filter(|_| !is_terminal));
        thread::Builder::new().spawn(move || feed(inbound, &weak, held))?;
    }

    let mut run = Run {
        id: &exec.run,
        supervisor,
        relay,
        stopped: &stopped,
        code: None,
        unstarted: None,
        is_empty: false,
        is_killing: false,
        survivors: None,
    };
    let deadline = exec.deadline_seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let has_end = |run: &Run| run.code.is_some() || run.unstarted.is_some() || run.survivors.is_some();
    if !run.follow(deadline, has_end)? {
        run.kill();
    }
    if let Some(cause) = run.unstarted {
        return Ok(Answer::Unstarted(cause));
    }
    if run.is_killing {
        run.follow(None, |run| run.survivors.is_some())?;
    }
    run.relay.flush();
    let has_job = !run.follow(Some(Instant::now() + LATE_OUTPUT), |run| run.is_over())? && !run.is_killing;
    run.relay.direct = [None, None];
    if is_terminal {
        (run.relay.pipes, _) = ([None, None], drop(terminal));
    }
    let mut report = Vec::new();
    if let Some([_, saved]) = files {
        (&saved.file).take(LONGEST_REPORT).read_to_end(&mut report)?;
    }
    outbound.tell(&FromHelper::Exited { code: run.code.unwrap_or(137), report, has_job, changes: changes() });

    let (mut log, mut has_ended) = (None, !has_job && !run.is_killing);
    while !has_ended {
        let next_look = exec.job_log.as_ref().map(|_| Instant::now() + LOG_PERIOD);
        has_ended =
            run.follow(next_look, |run| run.survivors.is_some() || (run.is_over() && !run.is_killing))?;
        run.relay.flush();
        log = log.or_else(|| File::open(exec.job_log.as_ref()?).ok());
        log.iter().for_each(|log| send_new_part(log, &outbound));
    }
    if !run.is_killing {
        spares.put_back(run.supervisor);
    }
    // Closing this takes some milliseconds, which the caller should not wait for.
    let _ = run.relay.order.map(|order| thread::Builder::new().spawn(move || drop(order)));
    Ok(Answer::Survivors(run.survivors.unwrap_or_default()))
}

impl Run<'_> {
    fn is_over(&self) -> bool {
        self.is_empty && self.relay.pipes.iter().all(Option::is_none)
    }

    fn kill(&mut self) {
        // A supervisor that has died is noticed when it is next read.
        let _ = send(&self.supervisor.socket, &Instruction::Kill, &[]);
        self.is_killing = true;
    }

    /// Passes output on until `is_done`. False if the deadline comes first.
    fn follow(&mut self, deadline: Option<Instant>, is_done: impl Fn(&Self) -> bool) -> io::Result<bool> {
        while !is_done(self) {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                return Ok(false);
            }
            let [stdout, stderr] = self.relay.pipes.each_ref().map(|pipe| pipe.as_ref().map(File::as_fd));
            let stop = Some(self.stopped.as_fd()).filter(|_| !self.is_killing);
            let sources = [stdout, stderr, stop, Some(self.supervisor.socket.as_fd())];
            let mut watched: Vec<_> =
                sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)).collect();
            let _ = poll(&mut watched, left.and_then(|left| left.try_into().ok()).as_ref());
            let mut events = watched.iter().map(|watched| !watched.revents().is_empty());
            let [stdout, stderr, stop, notice] =
                sources.map(|source| source.is_some() && events.next() == Some(true));

            (0..2).filter(|index| [stdout, stderr][*index]).for_each(|index| self.relay.pass_on(index));
            if stop {
                self.kill();
            }
            match notice.then(|| self.supervisor.next()) {
                None => {}
                Some(Some(Notice::Unstarted(cause))) => self.unstarted = Some(cause),
                Some(Some(Notice::Exited(code))) => self.code = Some(code),
                Some(Some(Notice::Emptied)) => self.is_empty = true,
                Some(Some(Notice::Killed(survivors))) => self.survivors = Some(survivors),
                Some(None) => {
                    processes::kill(|it| it.session == self.supervisor.id || it.has_tag(self.id));
                    let cause = "the helper process that watched it was killed, and it ended early";
                    return Err(io::Error::other(cause));
                }
            }
        }
        Ok(true)
    }
}

/// Only the end of the input closes stdin, so that a stopped command does not take a part for the whole.
fn feed(mut inbound: Inbound, stdin: &Weak<File>, mut held: Option<Arc<File>>) {
    loop {
        match (inbound.next(), stdin.upgrade()) {
            (Received::Data(bytes), Some(stdin)) => _ = (&*stdin).write_all(&bytes),
            (Received::Resize(size), Some(terminal)) => _ = resize(&terminal, size),
            (Received::Stop, _) => return inbound.items.iter().for_each(drop),
            _ => drop(held.take()),
        }
    }
}

fn send_new_part(mut log: &File, outbound: &Outbound) {
    let mut buffer = vec![0; PIECE];
    let pieces = std::iter::from_fn(|| {
        let length = log.read(&mut buffer).ok().filter(|length| *length > 0)?;
        outbound.send(Kind::Data, &buffer[..length]);
        Some(())
    });
    // Bounded, so that a job that writes faster than this reads can still be killed.
    pieces.take(64).for_each(drop);
}
