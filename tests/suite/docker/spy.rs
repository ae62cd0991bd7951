//! A socket in front of the real engine that records requests and can alter replies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use crate::support::Scratch;

/// In replies to requests whose line contains the first, the second becomes the third.
pub type Edit = (&'static str, String, String);

#[derive(Clone, Default)]
pub struct Spy {
    heads: Arc<Mutex<Vec<String>>>,
    edits: Arc<Mutex<Vec<Edit>>>,
}

impl Spy {
    /// Points the scratch user's `DOCKER_HOST` at it.
    pub fn install(scratch: &Scratch) -> Self {
        let engine = scratch.variable("DOCKER_HOST").replace("unix://", "");
        let socket = scratch.root().join("spy.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        scratch.env("DOCKER_HOST", format!("unix://{}", socket.display()));
        let spy = Self::default();
        let server = spy.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, engine) = (server.clone(), UnixStream::connect(&engine).unwrap());
                std::thread::spawn(move || server.relay(client, engine));
            }
        });
        spy
    }

    pub fn edit(&self, request: &'static str, old: &str, new: &str) {
        self.edits.lock().unwrap().push((request, old.into(), new.into()));
    }

    /// Each request's line and headers, since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.heads.lock().unwrap())
    }

    /// The binary sends one request on each connection.
    fn relay(&self, mut client: UnixStream, mut engine: UnixStream) -> std::io::Result<()> {
        let (mut request, mut head) = (BufReader::new(client.try_clone()?), String::new());
        while request.read_line(&mut head)? > 2 {}
        self.heads.lock().unwrap().push(head.clone());
        let mut edits = self.edits.lock().unwrap().clone();
        edits.retain(|(request, ..)| head.lines().next().is_some_and(|line| line.contains(request)));
        if !edits.is_empty() {
            // The reply then comes whole, not in chunks that might split the text.
            head = head.replacen("HTTP/1.1", "HTTP/1.0", 1);
        }
        engine.write_all(head.as_bytes())?;
        let mut upstream = engine.try_clone()?;
        std::thread::spawn(move || {
            let _ = std::io::copy(&mut request, &mut upstream);
            upstream.shutdown(Shutdown::Write)
        });
        if edits.is_empty() {
            std::io::copy(&mut engine, &mut client)?;
        } else {
            let mut reply = String::new();
            engine.read_to_string(&mut reply)?;
            // An edit may change the length, and the end of the connection marks it as well.
            let reply = reply.replacen("Content-Length:", "Former-Length:", 1);
            client.write_all(
                edits.iter().fold(reply, |reply, (_, old, new)| reply.replace(old, new)).as_bytes(),
            )?;
        }
        client.shutdown(Shutdown::Both)
    }
}
