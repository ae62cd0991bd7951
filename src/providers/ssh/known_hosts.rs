//! Host key verification. russh's own check knows no patterns, authorities or revocations, and
//! takes an unreadable file for an empty one.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::host::SshHost;
use super::patterns::matches_patterns;
use super::revoked::is_revoked;
use crate::failure::{Failure, OrFail, Result, bail, failure};
use crate::provider_api::Person;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    HostKey,
    /// Known under the name without its port. It may be another server's, so a different key is only new.
    KeyOfBareName,
    Authority,
    Revoked,
}

struct Entry {
    role: Role,
    key: KeyData,
    /// `file:line`
    place: String,
}

/// The entries that name one host.
pub struct KnownHost {
    /// As the files spell it: `box`, `[box]:2222`.
    name: String,
    principal: String,
    entries: Vec<Entry>,
    own_file: Option<PathBuf>,
}

impl KnownHost {
    pub fn read(host: &SshHost) -> Result<Self> {
        let alias = host.options.text("hostkeyalias");
        let principal = alias.unwrap_or(&host.name).to_lowercase();
        let has_port = alias.is_none() && host.port != 22;
        let name = if has_port { format!("[{principal}]:{}", host.port) } else { principal.clone() };
        let files = |keyword, default| -> Vec<_> {
            let names = host.options.all(keyword).next().unwrap_or(default).split_whitespace();
            names.filter(|name| *name != "none").map(|name| host.path(name)).collect()
        };
        let own = files("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2");
        let mut texts = Vec::new();
        for path in own.iter().cloned().chain(files("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")) {
            match fs::read(&path) {
                Ok(bytes) => texts.push((path, String::from_utf8_lossy(&bytes).into_owned())),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => bail!(NeedsSetup, "{}", Failure::file("read", &path, &error)),
            }
        }
        let named = |name: &str| -> Vec<_> {
            texts.iter().flat_map(|(path, text)| entries(path, text, name)).collect()
        };
        let mut entries = named(&name);
        if has_port {
            // As in OpenSSH, the bare name's authorities and revocations hold on every port, and its keys
            // on a port that has none of its own.
            let has_own_key = entries.iter().any(|entry| entry.role == Role::HostKey);
            entries.extend(named(&principal).into_iter().filter_map(|entry| match entry.role {
                Role::HostKey if has_own_key => None,
                Role::HostKey => Some(Entry { role: Role::KeyOfBareName, ..entry }),
                _ => Some(entry),
            }));
        }
        Ok(Self { name, principal, entries, own_file: own.into_iter().next() })
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.role == role)
    }

    fn find(&self, role: Role, key: &KeyData) -> Option<&Entry> {
        self.with_role(role).find(|entry| entry.key == *key)
    }

    pub fn has_authority(&self) -> bool {
        self.with_role(Role::Authority).next().is_some()
    }

    pub fn has_key_for(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        let mut known = self.with_role(Role::HostKey).map(|entry| entry.key.algorithm());
        known.any(|known| known == *algorithm || is_rsa(&known) && is_rsa(algorithm))
    }

    fn vouches_for(&self, host: &SshHost, certificate: &Certificate) -> bool {
        let authorities: Vec<_> =
            self.with_role(Role::Authority).map(|entry| entry.key.fingerprint(HashAlg::Sha256)).collect();
        let principals = certificate.valid_principals();
        certificate.cert_type() == CertType::Host
            && host.options.allows("casignaturealgorithms", certificate.signature().algorithm().as_str())
            && certificate.critical_options().is_empty()
            && (principals.is_empty()
                || matches_patterns(principals.iter().map(String::as_str), &self.principal))
            && certificate.validate(&authorities).is_ok()
    }

    /// Says how the host is trusted. A new key is saved once the person, or their configuration, accepts it.
    pub async fn verify(
        &self,
        host: &SshHost,
        shown: &PublicKeyOrCertificate,
        person: &dyn Person,
    ) -> Result<String> {
        let (key, name) = (shown.public_key(), &self.name);
        let print = format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256));
        let signer = shown.certificate().map(Certificate::signature_key);
        let refuse = |why: String| Err(failure!(NeedsSetup, "The host key of {name} ({print}) {why}"));
        if let Some(entry) =
            signer.into_iter().chain([key.key_data()]).find_map(|key| self.find(Role::Revoked, key))
        {
            return refuse(format!("is revoked at {}. Ask the host's administrator.", entry.place));
        }
        if let Some(file) = host.options.text("revokedhostkeys").map(|name| host.path(name))
            && is_revoked(&file, shown, host.settings.env()).await?
        {
            return refuse(format!("is revoked in {}. Ask the host's administrator.", file.display()));
        }
        if host.options.is_too_short(key.key_data()) {
            return refuse("is shorter than RequiredRSASize. Ask the host's administrator.".into());
        }
        if host.options.flag("nohostauthenticationforlocalhost") == Some(true) && host.is_this_machine() {
            return Ok(format!("{print}, unchecked for NoHostAuthenticationForLocalhost"));
        }
        if shown.certificate().is_some_and(|certificate| self.vouches_for(host, certificate)) {
            return Ok(format!("{print}, signed by an authority that you trust"));
        }
        if [Role::HostKey, Role::KeyOfBareName].iter().any(|role| self.find(*role, key.key_data()).is_some())
        {
            return Ok(print);
        }
        if let Some(Entry { place, .. }) = self.with_role(Role::HostKey).next() {
            return refuse(format!(
                "has changed from the one at {place}, so someone may be listening in. If the change is expected, \
                 run `ssh-keygen -R {}`.",
                crate::text::quote(name)
            ));
        }
        match host.options.text("stricthostkeychecking").unwrap_or("ask") {
            "no" | "off" | "false" | "accept-new" => {}
            "ask" => {
                if let Err(failure) = person.confirm("Trust this host?", &format!("{name}\n{print}")).await {
                    return refuse(format!("is new, and was not accepted. {failure}"));
                }
            }
            _ => return refuse("is new, and StrictHostKeyChecking is on. Add it to known_hosts.".into()),
        }
        if let Some(path) = &self.own_file {
            let line = self.line(&key, host.options.flag("hashknownhosts") == Some(true))?;
            match append(path, &line) {
                Ok(()) if path == Path::new("/dev/null") => {}
                Ok(()) => person.notice(format!("Added {name} ({print}) to {}.", path.display())),
                Err(error) => person.notice(Failure::file("add the host key to", path, &error).message),
            }
        }
        Ok(print)
    }

    fn line(&self, key: &PublicKey, is_hashed: bool) -> Result<String> {
        let mut salt = [0; 20];
        getrandom::fill(&mut salt).or_fail("get random bytes")?;
        let name = if is_hashed { hashed(&salt, &self.name) } else { None };
        let key = key.to_openssh().or_fail("encode a host key")?;
        Ok(format!("{} {key}\n", name.as_ref().unwrap_or(&self.name)))
    }
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let mut file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    let is_unfinished = fs::read(path)?.last().is_some_and(|last| *last != b'\n');
    file.write_all(format!("{}{line}", if is_unfinished { "\n" } else { "" }).as_bytes())
}

fn entries(path: &Path, text: &str, name: &str) -> Vec<Entry> {
    let entry = |(index, line): (usize, &str)| {
        let mut words = line.split_whitespace();
        let (role, names) = match words.next()? {
            "@cert-authority" => (Role::Authority, words.next()?),
            "@revoked" => (Role::Revoked, words.next()?),
            other if other.starts_with(['#', '@']) => return None,
            names => (Role::HostKey, names),
        };
        let is_named = match names.strip_prefix("|1|") {
            Some(rest) => hashed(&BASE64.decode(rest.split_once('|')?.0).ok()?, name)? == names,
            None => matches_patterns(names.split(','), name),
        };
        let key = russh::keys::parse_public_key_base64(words.nth(1).filter(|_| is_named)?).ok()?;
        Some(Entry { role, key: key.key_data().clone(), place: format!("{}:{}", path.display(), index + 1) })
    };
    text.lines().enumerate().filter_map(entry).collect()
}

fn hashed(salt: &[u8], name: &str) -> Option<String> {
    let digest = Hmac::<sha1::Sha1>::new_from_slice(salt).ok()?.chain_update(name).finalize().into_bytes();
    Some(format!("|1|{}|{}", BASE64.encode(salt), BASE64.encode(digest)))
}
