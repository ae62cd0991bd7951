//! A machine with no route out, beside a stand-in for the rest of the world. See tests/standins/internet.py.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::UnshareFlags;
use serde_json::Value;

use crate::support::{Finished, Running, Scratch};

const CERTIFIED: [&str; 5] = ["api.test", "other.test", "git.test", "pypi.test", "beyond.test"];

pub struct World {
    folder: PathBuf,
    _servers: Running,
}

/// Runs `test` on a thread that, with all that it starts, is on that machine. `user` is made there.
pub fn in_a_world(user: fn() -> Scratch, test: fn(&Scratch, &World)) {
    let testing = std::thread::spawn(move || {
        #[allow(unsafe_code, reason = "rustix has no safe form of it")]
        // SAFETY: only parting the table of descriptors from other threads' is unsound.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }.unwrap();
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        let scratch = user();
        test(&scratch, &World::start(&scratch));
    });
    testing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

impl World {
    fn start(scratch: &Scratch) -> Self {
        let (folder, standins) =
            (scratch.root().join("world"), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/standins"));
        std::fs::create_dir(&folder).unwrap();
        let mut own = CertificateParams::default();
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        own.distinguished_name.push(DnType::CommonName, "The world's authority");
        let (authority, key) = (
            CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap(),
            KeyPair::generate().unwrap(),
        );
        let server =
            CertificateParams::new(CERTIFIED.map(String::from)).unwrap().signed_by(&key, &authority).unwrap();
        for (name, text) in
            [("ca.pem", authority.pem()), ("server.pem", server.pem()), ("server.key", key.serialize_pem())]
        {
            std::fs::write(folder.join(name), text).unwrap();
        }
        scratch.env("SSL_CERT_FILE", folder.join("ca.pem"));
        let mut python = Command::new("unshare");
        python.args(["--net", "/usr/bin/python3"]).arg(standins.join("internet.py")).arg(&folder);
        let servers = Running::start(python.stdin(Stdio::piped()));
        servers.wait_for_output("ready");
        Finished::of(Command::new(standins.join("internet.sh")).arg(&folder).arg(servers.id().to_string()))
            .success();
        Self { folder, _servers: servers }
    }

    /// All that has reached it.
    pub fn arrived(&self) -> Vec<Value> {
        let lines = std::fs::read_to_string(self.folder.join("arrived")).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of each arrival of a kind.
    pub fn saw(&self, kind: &str, field: &str) -> Vec<String> {
        let of_kind = self.arrived().into_iter().filter(|arrival| arrival["kind"] == kind);
        of_kind
            .map(|arrival| arrival[field].as_str().map_or_else(|| arrival[field].to_string(), Into::into))
            .collect()
    }

    pub fn repository(&self) -> PathBuf {
        self.folder.join("repo.git")
    }
}

/// `worlds!(user, "needs the … rig": a, b)` makes tests in the module `user` of functions that take a `&Scratch` and a `&World`.
macro_rules! worlds {
    ($user:ident, $reason:literal: $($test:ident),* $(,)?) => {
        mod $user {
            pub mod as_root_in_a_world {
                $(
                    #[test]
                    #[ignore = $reason]
                    fn $test() {
                        $crate::network::world::in_a_world($crate::network::$user, super::super::$test);
                    }
                )*
            }
        }
    };
}
pub(crate) use worlds;
