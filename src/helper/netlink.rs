//! Messages to the kernel about the network namespace in which the socket was made, whoever holds it now.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

const HEADER: usize = 16;
const REQUEST: u16 = 1;
const NESTED: u16 = 0x8000;
const ERROR: u16 = 2;
const DONE: u16 = 3;

#[derive(Clone, Copy)]
pub enum Topic {
    Routes,
    Sockets,
    Filter,
}

pub struct Netlink(pub OwnedFd);

impl Netlink {
    #[cfg(target_os = "linux")]
    pub fn open(topic: Topic) -> io::Result<Self> {
        use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};
        let protocol = match topic {
            Topic::Routes => None,
            Topic::Sockets => Some(netlink::SOCK_DIAG),
            Topic::Filter => Some(netlink::NETFILTER),
        };
        Ok(Self(socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn open(_topic: Topic) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Gives the payloads of the replies. The kernel answers within our own calls, so nothing is waited for.
    pub fn exchange(&mut self, messages: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        rustix::net::send(&self.0, messages, SendFlags::empty())?;
        let (mut buffer, mut replies, mut failure) = ([0; 8 << 10], Vec::new(), None);
        loop {
            let mut rest = match rustix::net::recv(&self.0, &mut buffer, RecvFlags::DONTWAIT) {
                Ok((length, _)) => &buffer[..length],
                Err(Errno::AGAIN) => return failure.map_or(Ok(replies), Err),
                Err(error) => return Err(error.into()),
            };
            while let [a, b, c, d, e, f, ..] = *rest {
                let length = u32::from_ne_bytes([a, b, c, d]) as usize;
                let Some(payload) = rest.get(HEADER..length) else { break };
                match (
                    u16::from_ne_bytes([e, f]),
                    payload.first_chunk().map(|code| i32::from_ne_bytes(*code)),
                ) {
                    (ERROR | DONE, Some(code @ ..0)) => {
                        failure.get_or_insert(io::Error::from_raw_os_error(code.saturating_neg()));
                    }
                    (ERROR | DONE, _) => {}
                    _ => replies.push(payload.into()),
                }
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

pub fn message(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let length = (HEADER + body.len()) as u32;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &(flags | REQUEST).to_ne_bytes(), &[0; 8], body].concat()
}

pub fn attribute(kind: u16, payload: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + payload.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), payload].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}
