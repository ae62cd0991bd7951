//! `RevokedHostKeys`: a file of public keys, or one of OpenSSH's binary revocation lists.

use std::path::Path;
use std::process::Stdio;

use russh::keys::{Certificate, PublicKey, PublicKeyOrCertificate};

use crate::config::Env;
use crate::failure::{OrFail, Result, bail, failure};

/// As in OpenSSH, no host is trusted while the file cannot be read.
pub async fn is_revoked(file: &Path, shown: &PublicKeyOrCertificate, env: &Env) -> Result<bool> {
    let unread = |why: String| {
        failure!(
            NeedsSetup,
            "Could not read {}: {why}. Mend it, or RevokedHostKeys in ~/.ssh/config.",
            file.display()
        )
    };
    let bytes = std::fs::read(file).map_err(|error| unread(error.to_string()))?;
    if bytes.starts_with(b"SSHKRL\n") {
        return ask_keygen(file, shown, env).await.map_err(|failure| unread(failure.message));
    }
    let (key, signer) = (shown.public_key(), shown.certificate().map(Certificate::signature_key));
    let text = String::from_utf8_lossy(&bytes);
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let listed = PublicKey::from_openssh(line).map(|key| key.key_data().clone());
        let listed = listed.or_else(|_| Certificate::from_openssh(line).map(|it| it.public_key().clone()));
        let listed = listed.map_err(|_| unread("a line is not a public key".into()))?;
        if listed == *key.key_data() || Some(&listed) == signer {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn ask_keygen(list: &Path, shown: &PublicKeyOrCertificate, env: &Env) -> Result<bool> {
    let line = shown.certificate().map_or_else(|| shown.public_key().to_openssh(), Certificate::to_openssh);
    let key = tempfile::NamedTempFile::new().or_fail("make a temporary file")?;
    std::fs::write(&key, line.or_fail("encode a host key")?).or_fail("write a temporary file")?;
    let mut command = tokio::process::Command::new("ssh-keygen");
    command.arg("-Qf").args([list, key.path()]).env_clear().envs(env).stdin(Stdio::null()).kill_on_drop(true);
    match command.output().await.or_fail("run ssh-keygen")?.status.code() {
        Some(0) => Ok(false),
        Some(1) => Ok(true),
        _ => bail!("ssh-keygen refuses it"),
    }
}
