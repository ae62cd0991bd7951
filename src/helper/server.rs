//! Reads the daemon's frames, and gives each request a thread. The end of stdin ends every command, and no job.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::channel::{Inbound, Outbound, Received, Transfer, Wire, WithDescriptors, locked};
use super::files::{Attributes, Replaced, about, path_of, text_of};
use super::frame::{self, Kind};
use super::message::{
    Answer, FileRequest, FromHelper, Greeting, NewPath, REQUEST_VARIABLE, Request, ToHelper,
};
use super::mirror::Replicas;
use super::workers::Workers;
use super::{archive, child, files, listing, processes, relay, run, search, tunnels, walk};

pub const SERVE: &str = "__serve";

const WALK_TIME: Duration = Duration::from_secs(3);
const ADOPTED_JOB_POLL: Duration = Duration::from_secs(1);

/// It is given a place for what should be closed only after its answer has gone.
type Task = Box<dyn FnOnce(&mut Replaced) -> io::Result<Answer> + Send>;

struct Stream {
    outbound: Arc<Outbound>,
    input: mpsc::Sender<Received>,
    /// Closed to stop a run, which polls the other end.
    stop: Option<io::PipeWriter>,
    is_transfer: bool,
}

/// Its first line starts with `marker`, which tells it from whatever a login printed.
pub fn serve(marker: &str, build: &str) -> io::Result<()> {
    let first = env::var(REQUEST_VARIABLE).ok();
    let mut file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    file.write_all(format!("\n{marker} ready {build}\n").as_bytes())?;
    let wire = Arc::new(Mutex::new(Wire { file, next_line: first.as_ref().map(|_| 0) }));
    Outbound::new(wire.clone(), 0).tell(&FromHelper::Hello(greeting()));
    let umask = files::umask();

    let serves_once = first.is_some();
    let first = BASE64_STANDARD.decode(first.unwrap_or_default()).unwrap_or_default();
    let mut stdin = BufReader::new(first.chain(WithDescriptors(io::stdin(), Vec::new())));
    let streams = Arc::new(Mutex::new(HashMap::<u32, Stream>::new()));
    let (spares, workers) = (Arc::new(child::Spares::default()), Workers::default());
    let replicas = Arc::new(Replicas::default());
    while let Ok(Some((header, payload))) = frame::read(&mut stdin) {
        let (id, mut open) = (header.stream, locked(&streams));
        let message = if header.kind == Kind::Message { Some(frame::decode(&payload)?) } else { None };
        // Wide pipes save wake-ups, but count against their user's allowance, so only heavy use gets them.
        if header.length >= frame::PIECE || matches!(message, Some(ToHelper::Credit(_))) {
            static WIDENED: Once = Once::new();
            WIDENED
                .call_once(|| [io::stdin().as_fd(), io::stdout().as_fd()].into_iter().for_each(relay::widen));
        }
        let Some(ToHelper::Open(request)) = message else {
            let Some(stream) = open.get_mut(&id) else { continue };
            let item = match message {
                None => Received::Data(payload),
                Some(ToHelper::Credit(amount)) => {
                    stream.outbound.credit(Some(amount));
                    continue;
                }
                Some(ToHelper::InputEnd) => Received::End,
                Some(ToHelper::Resize(size)) => Received::Resize(size),
                Some(stop) => {
                    stream.outbound.credit(matches!(stop, ToHelper::Stop).then_some(0));
                    stream.stop = None;
                    Received::Stop
                }
            };
            let _ = stream.input.send(item);
            continue;
        };

        if let Request::Network(range) = request {
            return tunnels::serve(range, id, stdin, wire);
        }
        if let Request::Batch(batch) = request {
            drop(open);
            replicas.take(&batch);
            continue;
        }
        let (outbound, (input, items), (stopped, stop)) =
            (Arc::new(Outbound::new(wire.clone(), id)), mpsc::channel(), io::pipe()?);
        let is_transfer = matches!(request, Request::File(_));
        open.insert(id, Stream { outbound: outbound.clone(), input, stop: Some(stop), is_transfer });
        drop(open);
        let (inbound, mut spare) = (Inbound { items, outbound: outbound.clone(), owed: 0 }, None);
        let kill = |run: &str| Ok(Answer::Survivors(processes::kill(|process| process.has_tag(run))));
        let task: Task = match request {
            Request::Exec(exec) => {
                // Started here, so that the command does not wait for a worker to wake. A mirror's check may have to
                // wait for frames, which only this thread reads.
                let child = exec.mirror.is_none().then(|| spares.child_for(&exec));
                let direct = exec.direct.map(|inode| stdin.get_mut().get_mut().1.take_descriptor(inode?));
                spare = exec.keeps_spare.then(|| exec.program.clone());
                let (spares, replicas) = (spares.clone(), replicas.clone());
                Box::new(move |_| {
                    if exec.mirror.as_ref().is_some_and(|check| !replicas.is_ready(check)) {
                        return Ok(Answer::OutOfStep);
                    }
                    let child = child.unwrap_or_else(|| spares.child_for(&exec));
                    let changes = || replicas.short_report(&exec.mirror.as_ref()?.opening);
                    run::run(&exec, child, &spares, inbound, stopped, direct, changes)
                })
            }
            Request::Kill(run) => Box::new(move |_| kill(&run)),
            Request::Adopt(run) => Box::new(move |_| {
                let (items, is_alive) = (inbound.items, || processes::any(|process| process.has_tag(&run)));
                while is_alive() && items.recv_timeout(ADOPTED_JOB_POLL).is_err() {}
                kill(&run)
            }),
            Request::FindJobs => Box::new(|_| Ok(Answer::HasJobs(processes::any_job()))),
            Request::Network(_) | Request::Tunnel(_) | Request::Batch(_) => {
                Box::new(|_| Err(io::ErrorKind::Unsupported.into()))
            }
            Request::File(request) => {
                let transfer = Transfer { inbound, piece: io::Cursor::default(), has_ended: false };
                let replicas = replicas.clone();
                Box::new(move |replaced| serve_file(request, transfer, umask, &replicas, replaced))
            }
        };
        let (all, spares, replies) = (streams.clone(), spares.clone(), outbound.clone());
        let work = move || {
            let mut replaced = None;
            let answer = task(&mut replaced);
            replies.tell(&FromHelper::Done(answer.map_err(|error| error.to_string())));
            if serves_once {
                std::process::exit(0);
            }
            locked(&all).remove(&id);
            spare.into_iter().for_each(|shell| spares.start(shell));
        };
        if let Err(error) = workers.run(Box::new(work)) {
            locked(&streams).remove(&id);
            let cause = format!("the sandbox has no room for another process ({error})");
            outbound.tell(&FromHelper::Done(Err(cause)));
        }
    }

    // Transfers get a moment to remove their drafts. A supervisor kills its command when this process has gone.
    let began = Instant::now();
    locked(&streams).values().filter(|stream| stream.is_transfer).for_each(|stream| {
        let _ = stream.input.send(Received::Stop);
        stream.outbound.credit(None);
    });
    while locked(&streams).values().any(|stream| stream.is_transfer) && began.elapsed().as_secs() < 60 {
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn serve_file(
    request: FileRequest,
    mut transfer: Transfer,
    umask: u32,
    replicas: &Replicas,
    old: &mut Replaced,
) -> io::Result<Answer> {
    let prepare = |to: NewPath| {
        let (path, umask) = (path_of(&to.path), to.umask.unwrap_or(umask));
        let make_parents =
            |base: String| std::fs::metadata(path_of(&base)).and_then(|_| files::make_parents(&path, umask));
        to.parents_under.map(make_parents).transpose().map_err(about(&path))?;
        io::Result::Ok((path, umask))
    };
    match request {
        FileRequest::Stat(paths) => {
            return Ok(Answer::Entries(paths.iter().map(|path| files::stat(path_of(path))).collect()));
        }
        FileRequest::Resolve(patterns) => {
            let real = |path: PathBuf| Some(text_of(path.canonicalize().ok()?));
            let resolve =
                |pattern: &String| walk::expand(&path_of(pattern)).into_iter().filter_map(real).collect();
            return Ok(Answer::Paths(patterns.iter().map(resolve).collect()));
        }
        FileRequest::Peek(paths) => {
            return Ok(Answer::Texts(paths.iter().map(|path| files::peek(&path_of(path))).collect()));
        }
        FileRequest::Walk(patterns) => {
            let deadline = Instant::now() + WALK_TIME;
            let tally = |pattern: &String| walk::tally(&path_of(pattern), deadline, |_| {});
            return Ok(Answer::Tallies(patterns.iter().map(tally).collect()));
        }
        FileRequest::Pack(root) => {
            let root = path_of(&root);
            let (listing, left_out) = archive::list(&root)?;
            return archive::pack(&root, &listing, transfer).map(|()| Answer::LeftOut(left_out));
        }
        FileRequest::Read { path, skipped, lines } => {
            let path = path_of(&path);
            files::refuse_stream(&path).map_err(about(&path))?;
            files::read(&path, skipped, lines, transfer).map_err(about(&path))?
        }
        FileRequest::Write { to, mode, modified, .. } => {
            let (path, umask) = prepare(to)?;
            let attributes = Attributes { mode: mode & !umask, modified };
            *old = files::write(&path, attributes, |mut file| files::pour(&mut transfer, &mut file))
                .map_err(about(&path))?;
        }
        FileRequest::Replace { path, old: before, new } => {
            *old = files::write_if_unchanged(&path_of(&path), &before, &new).map_err(about(&path))?;
        }
        FileRequest::List(request) => {
            let root = path_of(&request.root).canonicalize().map_err(about(&request.root))?;
            return listing::list(&listing::Disk, &root, &request, || transfer.flush()).map(Answer::Listed);
        }
        FileRequest::Search(request) => {
            return search::search(&request, || transfer.flush()).map(Answer::Found);
        }
        FileRequest::Unpack(to) => {
            prepare(to).and_then(|(path, umask)| archive::unpack(&path, umask, transfer))?
        }
        FileRequest::Mirror => {
            let outbound = transfer.inbound.outbound.clone();
            replicas.exchange(transfer, io::BufWriter::with_capacity(frame::PIECE, &*outbound))?
        }
        FileRequest::Remove(paths) => {
            let mut existing =
                paths.iter().map(|path| path_of(path)).filter(|path| path.symlink_metadata().is_ok());
            existing.try_for_each(|path| std::fs::remove_file(&path).map_err(about(path)))?;
        }
    }
    Ok(Answer::Nothing)
}

fn greeting() -> Greeting {
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&folders).map(|folder| folder.join("bash"));
    let bash = candidates.find(|bash| bash.is_absolute() && bash.is_file());
    Greeting {
        home: env::var("HOME").unwrap_or_else(|_| "/".into()),
        directory: env::var("PWD")
            .or_else(|_| env::current_dir().map(text_of))
            .unwrap_or_else(|_| "/".into()),
        shell: bash.map_or_else(|| "/bin/sh".into(), text_of),
    }
}
