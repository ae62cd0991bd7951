//! The TCP sockets of a network namespace, and the runs that hold them.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use super::message::RUN_TAG;
use super::netlink::{Netlink, Topic, message};
use super::processes::SANDBOX_TAG;
use super::supervisor::SUPERVISE;

const BY_FAMILY: u16 = 20;
const DUMP: u16 = 0x300;
const FAMILIES: [u8; 2] = [2, 10];
const LISTENING: u32 = 1 << 10;
const MOST_ANCESTORS: usize = 64;

/// Asking by netlink takes a hundredth of the time that reading `/proc/net` does, but gVisor has only that.
pub struct Sockets(pub Option<Netlink>);

impl Sockets {
    pub fn here() -> Self {
        Self(Netlink::open(Topic::Sockets).ok())
    }

    /// Each one's address and inode.
    pub fn listeners(&mut self) -> Vec<(SocketAddr, u64)> {
        let mut of_family = |family| self.ask(family, LISTENING, DUMP, &[0; 36]);
        match FAMILIES.map(&mut of_family) {
            [Some(old), new] => [old, new.unwrap_or_default()].concat(),
            _ => listeners_in_proc(),
        }
    }

    pub fn inode_of(&mut self, own: SocketAddr, peer: SocketAddr) -> Option<u64> {
        let padded = |address: SocketAddr| match address.ip() {
            IpAddr::V4(address) => [&address.octets()[..], &[0; 12]].concat(),
            IpAddr::V6(address) => address.octets().into(),
        };
        let ports = [own, peer].map(|address| address.port().to_be_bytes()).concat();
        let family = FAMILIES[usize::from(own.is_ipv6())];
        Some(self.ask(family, u32::MAX, 0, &[ports, padded(own), padded(peer)].concat())?.first()?.1)
    }

    /// `ends` is the start of an `inet_diag_sockid`.
    fn ask(&mut self, family: u8, states: u32, flags: u16, ends: &[u8]) -> Option<Vec<(SocketAddr, u64)>> {
        let (tcp, any_interface, no_cookie) = (6, [0; 4], [0xff; 8]);
        let body =
            [&[family, tcp, 0, 0][..], &states.to_ne_bytes(), ends, &any_interface, &no_cookie].concat();
        let replies = self.0.as_mut()?.exchange(&message(BY_FAMILY, flags, &body)).ok()?;
        let socket = |reply: &Vec<u8>| {
            let port = u16::from_be_bytes(*reply.get(4..)?.first_chunk()?);
            let address = address_of(reply.get(8..if reply[0] == FAMILIES[0] { 12 } else { 24 })?)?;
            Some((
                SocketAddr::new(address, port),
                u32::from_ne_bytes(*reply.get(68..)?.first_chunk()?).into(),
            ))
        };
        Some(replies.iter().filter_map(socket).collect())
    }
}

fn address_of(bytes: &[u8]) -> Option<IpAddr> {
    let old = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    old.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|address| address.to_canonical())
}

fn listeners_in_proc() -> Vec<(SocketAddr, u64)> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| fs::read_to_string(path).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(listener_in_line).collect()
}

fn listener_in_line(line: &str) -> Option<(SocketAddr, u64)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, own, _, "0A", _, _, _, _, _, inode, ..] = fields[..] else { return None };
    let (address, port) = own.split_once(':')?;
    let word = |word| Some(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    let words = address.as_bytes().chunks(8).map(word).collect::<Option<Vec<_>>>()?;
    Some((
        SocketAddr::new(address_of(&words.concat())?, u16::from_str_radix(port, 16).ok()?),
        inode.parse().ok()?,
    ))
}

/// Where to connect to reach a listener.
pub fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(std::net::Ipv6Addr::UNSPECIFIED) => {
            (std::net::Ipv6Addr::LOCALHOST, listener.port()).into()
        }
        _ => listener,
    }
}

/// Tells this network namespace from every other, on any machine. Empty where that is not known.
pub fn network_identity() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let identity =
        boot.and_then(|boot| Ok(format!("{boot}{}", fs::read_link("/proc/self/ns/net")?.display())));
    identity.unwrap_or_default()
}

/// For those of the sockets that a run's process holds: the run's id, or nothing where it has dropped its variables.
/// `processes` is a mount of `/proc`.
pub fn owners(processes: &Path, inodes: &[u64]) -> HashMap<u64, Option<String>> {
    let mut wanted: HashMap<_, _> =
        inodes.iter().map(|inode| (format!("socket:[{inode}]"), *inode)).collect();
    let mut owners = HashMap::new();
    let numbered = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut numbers: Vec<u32> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        // The newest process and the newest descriptor are the likeliest.
        numbers.sort_unstable();
        numbers.into_iter().rev()
    };
    for process in numbered(processes) {
        let (folder, mut run) = (processes.join(format!("{process}/fd")), None);
        for descriptor in numbered(&folder) {
            if wanted.is_empty() {
                return owners;
            }
            let target = fs::read_link(folder.join(descriptor.to_string())).unwrap_or_default();
            if let Some(inode) = target.to_str().and_then(|target| wanted.remove(target)) {
                let run = run.get_or_insert_with(|| run_of(processes, process));
                owners.extend(run.clone().map(|run| (inode, run)));
            }
        }
    }
    owners
}

/// Servers write over their variables to set their title, so the ancestors are asked too.
fn run_of(processes: &Path, mut process: u32) -> Option<Option<String>> {
    let sandbox = std::env::var(SANDBOX_TAG).ok();
    for _ in 0..MOST_ANCESTORS {
        let read = |name| fs::read(processes.join(format!("{process}/{name}"))).unwrap_or_default();
        let [variables, arguments, status] =
            ["environ", "cmdline", "stat"].map(|name| String::from_utf8_lossy(&read(name)).into_owned());
        let variable = |name| variables.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        if variable(RUN_TAG).is_some() || arguments.split('\0').nth(1) == Some(SUPERVISE) {
            let is_ours = sandbox.as_deref().zip(variable(SANDBOX_TAG)).is_none_or(|(ours, its)| ours == its);
            return is_ours.then(|| variable(RUN_TAG).map(Into::into));
        }
        process = status.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
    }
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn netlink_and_proc_list_the_same_listener() {
        let listener = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
        let expected = (listener.local_addr().unwrap(), rustix::fs::fstat(&listener).unwrap().st_ino);
        assert!(Sockets::here().listeners().contains(&expected));
        assert!(Sockets(None).listeners().contains(&expected));
    }
}
