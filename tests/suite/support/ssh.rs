//! The SSH rig's host, and servers that a test can set up, cut off and freeze without harming another.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process_group};

use super::Scratch;

/// Sets the `ssh` backend up for the rig's host, whose key it trusts. The default backend stays as it is.
#[track_caller]
pub fn ready(scratch: &Scratch) -> Scratch {
    let known_hosts = std::fs::read(scratch.with_rig("ssh").variable("SSH_RIG_KNOWN_HOSTS")).unwrap();
    scratch.write(scratch.home().join(".ssh/known_hosts"), known_hosts);
    scratch.clone()
}

/// Starts `sshd -i` for each connection, so that its port is never free and its processes are known.
pub struct Server {
    pub port: u16,
    pub config: PathBuf,
    served: Arc<Mutex<Vec<(TcpStream, Child)>>>,
}

impl Server {
    /// `settings` outrank the rig's. The scratch user's backend now points here, and trusts the rig's key.
    pub fn start(scratch: &Scratch, settings: &str) -> Self {
        let rig = scratch.with_rig("ssh").variable("SSH_RIG");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let config =
            scratch.write(format!("../sshd-{port}"), format!("{settings}\nInclude {rig}/sshd_config\n"));
        let key = std::fs::read_to_string(format!("{rig}/host.pub")).unwrap();
        scratch
            .env("TERMINAL_SSH_PORT", port.to_string())
            .write("../home/.ssh/known_hosts", format!("* {key}"));

        let server = Self { port, config, served: Arc::default() };
        let mut sshd = Command::new(scratch.variable("SSH_RIG_SSHD"));
        sshd.args(["-i", "-f"]).arg(&server.config).process_group(0).stderr(Stdio::null());
        let served = Arc::downgrade(&server.served);
        std::thread::spawn(move || {
            while let (Ok((socket, _)), Some(served)) = (listener.accept(), served.upgrade()) {
                let end = || OwnedFd::from(socket.try_clone().unwrap());
                let mut served = served.lock().unwrap();
                let child = sshd.stdin(end()).stdout(end()).spawn().unwrap();
                sshd.stdin(Stdio::null()).stdout(Stdio::null());
                served.push((socket, child));
            }
        });
        server
    }

    pub fn drop_connections(&self) {
        for (socket, _) in self.served.lock().unwrap().iter() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// To the processes of the connections so far.
    pub fn signal(&self, signal: Signal) {
        for (_, child) in self.served.lock().unwrap().iter() {
            let _ = kill_process_group(Pid::from_child(child), signal);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        for (_, mut child) in self.served.lock().unwrap().drain(..) {
            let _ = child.wait();
        }
        // Wakes the listener, which then ends.
        self.served = Arc::default();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
