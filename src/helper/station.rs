//! Where a sandbox's captured connections and queries arrive. Its sockets stay in the sandbox's network, whether the
//! helper holds them or the daemon does.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use super::capture::PORT;
use super::message::{AddressRange, Aim};
use super::names::Names;
use super::sockets::{Sockets, owners};

/// The kernel lowers it to its own limit.
const BACKLOG: i32 = 4096;
/// So that a flood holds up nothing else.
const MOST_AT_ONCE: usize = 256;

pub struct Station {
    /// For IPv4, and for IPv6 where there is that.
    ends: Vec<(TcpListener, UdpSocket)>,
    names: Names,
}

pub struct Arrival {
    pub stream: TcpStream,
    pub aim: Aim,
    pub run: Option<String>,
}

/// The sockets for [`Station::new`], in this process's network.
pub fn open_ends() -> io::Result<Vec<OwnedFd>> {
    let open = |address: IpAddr| {
        let (listener, queries) = (TcpListener::bind((address, PORT))?, UdpSocket::bind((address, PORT))?);
        rustix::net::listen(&listener, BACKLOG)?;
        listener.set_nonblocking(true).and(queries.set_nonblocking(true))?;
        io::Result::Ok(vec![listener.into(), queries.into()])
    };
    let mut ends = open(Ipv4Addr::LOCALHOST.into())?;
    ends.extend(open(Ipv6Addr::LOCALHOST.into()).unwrap_or_default());
    Ok(ends)
}

impl Station {
    pub fn new(ends: Vec<OwnedFd>, range: AddressRange) -> Self {
        let mut ends = ends.into_iter();
        let pairs = std::iter::from_fn(|| Some((ends.next()?.into(), ends.next()?.into())));
        Self { ends: pairs.collect(), names: Names::new(range) }
    }

    /// When one is readable, there is something to [`Station::take`].
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.ends.iter().flat_map(|(listener, queries)| [listener.as_fd(), queries.as_fd()]).collect()
    }

    /// Answers the waiting queries, and gives the waiting connections and whether there may be more of either.
    /// With `owned_in`, a table of sockets and a `/proc`, it also finds whose the connections are.
    pub fn take(&mut self, owned_in: Option<(&mut Sockets, &Path)>) -> (Vec<Arrival>, bool) {
        let (mut accepted, mut query, mut has_more) = (Vec::new(), [0; 1500], false);
        for (listener, queries) in &self.ends {
            let mut answer = || {
                let (length, asker) = queries.recv_from(&mut query).ok()?;
                Some(self.names.answer(&query[..length]).map(|reply| queries.send_to(&reply, asker)))
            };
            has_more |= std::iter::from_fn(&mut answer).take(MOST_AT_ONCE).count() == MOST_AT_ONCE;
            accepted.extend(std::iter::from_fn(|| listener.accept().ok()).take(MOST_AT_ONCE));
        }
        has_more |= accepted.len() >= MOST_AT_ONCE;
        let meant: Vec<_> = accepted.iter().map(|(stream, _)| meant_for(stream)).collect();
        let mut runs = vec![None; accepted.len()];
        if let Some((sockets, processes)) = owned_in.filter(|_| !accepted.is_empty()) {
            let inode =
                |((_, from), to): (&(_, _), &Option<_>)| sockets.inode_of(*from, (*to)?).unwrap_or(0).into();
            let inodes: Vec<Option<u64>> = accepted.iter().zip(&meant).map(inode).collect();
            let owners =
                owners(processes, &Vec::from_iter(inodes.iter().flatten().copied().filter(|it| *it > 0)));
            runs = inodes.iter().map(|inode| owners.get(&(*inode)?).cloned().flatten()).collect();
        }
        let arrival = |(((stream, _), to), run): (((TcpStream, _), _), _)| {
            stream.set_nonblocking(true).and(stream.set_nodelay(true)).ok()?;
            Some(Arrival { stream, aim: self.aim(to), run })
        };
        (accepted.into_iter().zip(meant).zip(runs).filter_map(arrival).collect(), has_more)
    }

    fn aim(&self, to: Option<SocketAddr>) -> Aim {
        let Some(to) = to.filter(|to| !to.ip().is_loopback() || to.port() != PORT) else { return Aim::Proxy };
        match to.ip() {
            IpAddr::V4(address) if self.names.is_made_up(address) => {
                self.names.name_of(address).map_or(Aim::Forgotten, |name| Aim::Name(name.clone(), to.port()))
            }
            _ => Aim::Address(to),
        }
    }
}

/// Where the program was connecting to.
fn meant_for(stream: &TcpStream) -> Option<SocketAddr> {
    let own = stream.local_addr().ok()?;
    #[cfg(target_os = "linux")]
    let own = match own {
        SocketAddr::V4(_) => rustix::net::sockopt::ip_original_dst(stream).map_or(own, Into::into),
        SocketAddr::V6(_) => rustix::net::sockopt::ipv6_original_dst(stream).map_or(own, Into::into),
    };
    Some(own)
}
