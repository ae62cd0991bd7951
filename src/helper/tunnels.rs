//! A helper that serves a sandbox's network: it reports listeners and captured connections, and carries connections
//! as streams. One thread does that for all of them, as a container allows only so many.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::channel::{Outbound, Wire, locked};
use super::frame::{self, Kind, PIECE, WINDOW};
use super::message::{AddressRange, Answer, FromHelper, Listener, News, Request, ToHelper, TunnelEnd};
use super::sockets::{Sockets, network_identity, owners};
use super::station::{Station, open_ends};

const LOOK_PERIOD: Duration = Duration::from_millis(300);
/// The last helper may still be on its way out.
const BIND_DEADLINE: Duration = Duration::from_secs(3);
const PROCESSES: &str = "/proc";

enum Frame {
    Data(Vec<u8>),
    Message(ToHelper),
}

struct Tunnel {
    socket: TcpStream,
    unwritten: VecDeque<io::Cursor<Vec<u8>>>,
    /// Sent, and not yet credited.
    sent: usize,
    /// Written, and not yet credited back.
    owed: usize,
    has_input_ended: bool,
    has_output_ended: bool,
    /// It takes no more, and what it has said is still passed on.
    has_refused_input: bool,
}

struct Switchboard {
    wire: Arc<Mutex<Wire>>,
    news: Arc<Outbound>,
    news_id: u32,
    station: Option<Station>,
    sockets: Sockets,
    /// The captured connections that the daemon has not taken yet, by number.
    arrived: HashMap<u32, TcpStream>,
    arrivals: u32,
    tunnels: HashMap<u32, Tunnel>,
    /// By inode: the last look's listeners, each if it is a run's.
    listeners: HashMap<u64, Option<Listener>>,
    buffer: Vec<u8>,
}

/// Takes over the rest of the helper's input. With `range`, it stands at the end of the capture too.
pub fn serve(
    range: Option<AddressRange>,
    id: u32,
    mut stdin: impl Read,
    wire: Arc<Mutex<Wire>>,
) -> io::Result<()> {
    let most_files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
    let news = Arc::new(Outbound::new(wire.clone(), id));
    let station = range.map(open_station).transpose();
    let station = station.inspect_err(|error| news.tell(&FromHelper::Done(Err(error.to_string()))))?;
    // Nothing is sent. There is a route only once the capture is in place.
    let is_captured = UdpSocket::bind("0.0.0.0:0").and_then(|it| it.connect("198.18.0.2:9")).is_ok();
    news.tell(&FromHelper::Network(News::Ready { network: network_identity(), is_captured }));

    let ((frames, received), (woken, mut waker)) = (mpsc::channel(), io::pipe()?);
    let (arrived, tunnels, listeners) = Default::default();
    let (sockets, buffer, credited) = (Sockets::here(), vec![0; PIECE], news.clone());
    let mut board = Switchboard {
        wire,
        news,
        news_id: id,
        station,
        sockets,
        arrived,
        arrivals: 0,
        tunnels,
        listeners,
        buffer,
    };
    thread::Builder::new().spawn(move || std::process::exit(board.run(&received, woken).is_err().into()))?;
    while let Some((header, payload)) = frame::read(&mut stdin)? {
        let frame = if header.kind == Kind::Message {
            Frame::Message(frame::decode(&payload)?)
        } else {
            Frame::Data(payload)
        };
        match frame {
            Frame::Message(ToHelper::Credit(amount)) if header.stream == id => credited.credit(Some(amount)),
            Frame::Message(ToHelper::Close) if header.stream == id => break,
            frame => {
                frames.send((header.stream, frame)).map_err(io::Error::other).and(waker.write_all(&[0]))?
            }
        }
    }
    Ok(())
}

fn open_station(range: AddressRange) -> io::Result<Station> {
    let began = Instant::now();
    loop {
        match open_ends() {
            Err(_) if began.elapsed() < BIND_DEADLINE => thread::sleep(Duration::from_millis(20)),
            opened => return Ok(Station::new(opened?, range)),
        }
    }
}

impl Switchboard {
    fn run(&mut self, frames: &mpsc::Receiver<(u32, Frame)>, mut woken: io::PipeReader) -> io::Result<()> {
        let mut next_look = Instant::now();
        loop {
            if next_look <= Instant::now() {
                self.look(false);
                next_look = Instant::now() + LOOK_PERIOD;
            }
            let (ids, mut watched): (Vec<_>, Vec<_>) = (self.tunnels.iter())
                .filter(|(_, tunnel)| !tunnel.interest().is_empty())
                .map(|(id, tunnel)| (*id, PollFd::new(&tunnel.socket, tunnel.interest())))
                .unzip();
            let others =
                [woken.as_fd()].into_iter().chain(self.station.iter().flat_map(Station::descriptors));
            watched.extend(others.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)));
            let wait = Timespec::try_from(next_look.saturating_duration_since(Instant::now())).ok();
            rustix::io::retry_on_intr(|| poll(&mut watched, wait.as_ref()))?;
            let ready: Vec<bool> = watched.iter().map(|it| !it.revents().is_empty()).collect();

            if ready[ids.len()] && woken.read(&mut self.buffer)? == 0 {
                return Ok(());
            }
            frames.try_iter().for_each(|(id, frame)| self.receive(id, frame));
            ids.iter().zip(&ready).filter(|(_, is_ready)| **is_ready).for_each(|(id, _)| self.pump(*id));
            if ready[ids.len() + 1..].contains(&true) {
                self.announce_arrivals();
            }
        }
    }

    fn announce_arrivals(&mut self) {
        let Some(station) = &mut self.station else { return };
        for arrival in station.take(Some((&mut self.sockets, PROCESSES.as_ref()))).0 {
            self.arrivals = self.arrivals.wrapping_add(1);
            self.arrived.insert(self.arrivals, arrival.stream);
            let news = News::Arrived { number: self.arrivals, aim: arrival.aim, run: arrival.run };
            self.news.tell(&FromHelper::Network(news));
        }
    }

    fn look(&mut self, is_asked: bool) {
        let (found, before) = (self.sockets.listeners(), std::mem::take(&mut self.listeners));
        let new: Vec<_> =
            found.iter().map(|(_, inode)| *inode).filter(|it| !before.contains_key(it)).collect();
        let mut owners = if new.is_empty() { HashMap::new() } else { owners(Path::new(PROCESSES), &new) };
        for (address, inode) in found {
            let listener = || owners.remove(&inode).map(|run| Listener { address, run });
            self.listeners.insert(inode, before.get(&inode).cloned().unwrap_or_else(listener));
        }
        if is_asked || self.listeners != before {
            let listeners = self.listeners.values().flatten().cloned().collect();
            self.news.tell(&FromHelper::Network(News::Listening { listeners, is_asked }));
        }
    }

    fn receive(&mut self, id: u32, frame: Frame) {
        match (frame, self.tunnels.get_mut(&id)) {
            (Frame::Message(ToHelper::InputEnd), _) if id == self.news_id => {
                self.announce_arrivals();
                return self.look(true);
            }
            (Frame::Message(ToHelper::Open(Request::Tunnel(end))), _) => {
                let socket = match end {
                    TunnelEnd::Arrived(number) => {
                        self.arrived.remove(&number).ok_or(io::ErrorKind::NotFound.into())
                    }
                    TunnelEnd::Listener(address) => connect(address),
                };
                return match socket {
                    Ok(socket) => drop(self.tunnels.insert(id, Tunnel::new(socket))),
                    Err(error) => self.end(id, Err(error)),
                };
            }
            (Frame::Data(bytes), Some(tunnel)) => tunnel.unwritten.push_back(io::Cursor::new(bytes)),
            (Frame::Message(ToHelper::Credit(amount)), Some(tunnel)) => {
                tunnel.sent = tunnel.sent.saturating_sub(amount)
            }
            (Frame::Message(ToHelper::InputEnd), Some(tunnel)) => tunnel.has_input_ended = true,
            (_, Some(_)) => return self.end(id, Err(io::ErrorKind::ConnectionReset.into())),
            (_, None) => return,
        }
        self.pump(id);
    }

    fn pump(&mut self, id: u32) {
        let Some(tunnel) = self.tunnels.get_mut(&id) else { return };
        let send = |kind, payload: &[u8]| locked(&self.wire).send(frame::data(kind, id, payload));
        let fault = |result: io::Result<()>| result.err().filter(|it| it.kind() != io::ErrorKind::WouldBlock);
        let unreadable = fault(tunnel.read(&mut self.buffer, send));
        if fault(tunnel.write(send)).is_some() {
            tunnel.has_refused_input = true;
            tunnel.unwritten.clear();
        }
        let is_done = tunnel.has_input_ended && tunnel.unwritten.is_empty();
        match unreadable {
            Some(error) => self.end(id, Err(error)),
            None if tunnel.has_output_ended && tunnel.has_refused_input => {
                self.end(id, Err(io::ErrorKind::BrokenPipe.into()))
            }
            None if tunnel.has_output_ended && is_done => self.end(id, Ok(())),
            None => {}
        }
    }

    fn end(&mut self, id: u32, result: io::Result<()>) {
        if let Some(tunnel) = self.tunnels.remove(&id).filter(|_| result.is_err()) {
            // A reset, so that the program does not take a part for the whole.
            let _ = rustix::net::sockopt::set_socket_linger(&tunnel.socket, Some(Duration::ZERO));
        }
        let done = FromHelper::Done(result.map(|()| Answer::Nothing).map_err(|error| error.to_string()));
        locked(&self.wire).send(frame::data(Kind::Message, id, &frame::encode(&done).unwrap_or_default()));
    }
}

impl Tunnel {
    fn new(socket: TcpStream) -> Self {
        Self {
            socket,
            unwritten: VecDeque::new(),
            sent: 0,
            owed: 0,
            has_input_ended: false,
            has_output_ended: false,
            has_refused_input: false,
        }
    }

    fn wants_to_read(&self) -> bool {
        // The last messages need room in the window too.
        !self.has_output_ended && self.sent + 2 * PIECE < WINDOW
    }

    fn interest(&self) -> PollFlags {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, self.wants_to_read());
        flags.set(PollFlags::OUT, !self.unwritten.is_empty());
        flags
    }

    fn read(&mut self, buffer: &mut [u8], send: impl Fn(Kind, &[u8])) -> io::Result<()> {
        if self.wants_to_read() {
            let length = self.socket.read(buffer)?;
            (self.sent, self.has_output_ended) = (self.sent + frame::cost(length), length == 0);
            // An empty frame is the end of this direction.
            send(Kind::Data, &buffer[..length]);
        }
        Ok(())
    }

    fn write(&mut self, send: impl Fn(Kind, &[u8])) -> io::Result<()> {
        while let Some(piece) = self.unwritten.front_mut() {
            let rest = &piece.get_ref()[piece.position() as usize..];
            if !rest.is_empty() {
                let written = self.socket.write(rest)?;
                piece.set_position(piece.position() + written as u64);
                continue;
            }
            self.owed += frame::cost(piece.get_ref().len());
            self.unwritten.pop_front();
            if self.owed >= WINDOW / 4 {
                send(Kind::Message, &frame::encode(&FromHelper::Credit(std::mem::take(&mut self.owed)))?);
            }
        }
        if self.has_input_ended {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        Ok(())
    }
}

/// It does not wait: a server whose backlog is full must hold up no other.
fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = TcpStream::from(rustix::net::socket(family, SocketType::STREAM, None)?);
    socket.set_nonblocking(true).and(socket.set_nodelay(true))?;
    match rustix::net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        // A container may have no `::1`, and a server on `::` takes IPv4 too.
        Err(_) if address.ip().is_loopback() && address.is_ipv6() => {
            connect(([127, 0, 0, 1], address.port()).into())
        }
        Err(error) => Err(error.into()),
    }
}
