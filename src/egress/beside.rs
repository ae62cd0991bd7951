//! A sandbox with no network of its own, which may reach only this machine's loopback, as under Seatbelt. Its programs
//! are sent to a proxy's port there. Every user can reach that port, so it takes a password.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::inside::{Arrival, Inside, Observer};
use super::stream::{Stream, with_start};
use crate::helper::message::Aim;

const LONGEST_HEAD: usize = 32 << 10;
const MOST_UNCHECKED: usize = 256;
const DEADLINE: Duration = Duration::from_secs(10);
/// Git sends its password only once it is asked for one.
const CHALLENGE: &[u8] =
    b"HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"hermes-sandbox\"\r\n\
                           Content-Length: 0\r\nConnection: close\r\n\r\n";

pub struct Beside {
    /// For the proxy variables.
    pub url: String,
    listener: TcpListener,
    /// As a request's header has it.
    login: String,
}

impl Beside {
    pub async fn open() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let login = format!("sandbox:{}", crate::ids::random_hex(16));
        Ok(Self {
            url: format!("http://{login}@{}", listener.local_addr()?),
            listener,
            login: BASE64_STANDARD.encode(login),
        })
    }

    async fn admit(&self, mut socket: TcpStream) -> Option<Stream> {
        let (_, mut head) = (socket.set_nodelay(true), Vec::with_capacity(2 << 10));
        while memchr::memmem::find(&head, b"\r\n\r\n").is_none() && head.len() < LONGEST_HEAD {
            socket.read_buf(&mut head).await.ok().filter(|length| *length > 0)?;
        }
        if memchr::memmem::find(&head, self.login.as_bytes()).is_none() {
            return socket.write_all(CHALLENGE).await.ok().and(None);
        }
        Some(with_start(head, socket))
    }
}

#[async_trait]
impl Inside for Beside {
    async fn watch(&self, observer: &dyn Observer) {
        let mut unchecked = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if unchecked.len() < MOST_UNCHECKED => match accepted {
                    Ok((socket, _)) => unchecked.push(timeout(DEADLINE, self.admit(socket))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
                Some(checked) = unchecked.next() => {
                    if let Ok(Some(stream)) = checked {
                        observer.arrived(Arrival { stream, aim: Aim::Proxy, run: None });
                    }
                }
            }
        }
    }

    /// A proxy's clients wait for their answer, and its servers are on this machine already.
    async fn catch_up(&self, _: &dyn Observer, _: bool) {}

    async fn connect(&self, _: SocketAddr) -> io::Result<Stream> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::helper::message::Listener;

    impl Observer for mpsc::UnboundedSender<Arrival> {
        fn has_several_runs(&self) -> bool {
            false
        }

        fn arrived(&self, arrival: Arrival) {
            assert!(self.send(arrival).is_ok());
        }

        fn listening(&self, _: Vec<Listener>) {}
    }

    #[tokio::test]
    async fn only_a_client_with_the_password_gets_through_and_whole() {
        let (beside, (observer, mut arrivals)) =
            (Beside::open().await.unwrap(), mpsc::unbounded_channel::<Arrival>());
        let login = BASE64_STANDARD.encode(beside.url["http://".len()..].split('@').next().unwrap());
        let request = |login: &str| {
            format!("CONNECT a.test:443 HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\nhello")
        };
        let send = async |text: String| {
            let mut socket = TcpStream::connect(beside.listener.local_addr().unwrap()).await.unwrap();
            socket.write_all(text.as_bytes()).await.and(socket.shutdown().await).map(|()| socket).unwrap()
        };
        let clients = async {
            let (mut answer, mut passed) = (String::new(), String::new());
            send(request("c2FuZGJveDp3cm9uZw==")).await.read_to_string(&mut answer).await.unwrap();
            let _client = send(request(&login)).await;
            arrivals.recv().await.unwrap().stream.read_to_string(&mut passed).await.unwrap();
            assert_eq!((&answer[..12], passed), ("HTTP/1.1 407", request(&login)));
        };
        tokio::select! { () = beside.watch(&observer) => unreachable!(), () = clients => {} }
    }
}
