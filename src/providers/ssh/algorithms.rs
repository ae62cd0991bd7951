//! The algorithms that a connection may use: those on the user's lists that russh has.

use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, HashAlg};
use russh::{AlgorithmKind, Preferred, cipher, compression, kex, mac};

use super::known_hosts::KnownHost;
use super::link::Session;
use super::options::Options;
use crate::failure::{Failure, Result, bail, failure};

/// They stand among the key exchanges, but only announce what a side can do.
const EXTENSIONS: [kex::Name; 2] =
    [kex::EXTENSION_SUPPORT_AS_CLIENT, kex::EXTENSION_OPENSSH_STRICT_KEX_AS_CLIENT];

pub fn preferred(options: &Options, known: &KnownHost) -> Preferred {
    let usual = Preferred::DEFAULT;
    let curves = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521];
    let exchanges = usual.kex.iter().copied().filter(|name| !is_extension(name.as_ref())).chain(curves);
    let exchanges = listed(options, "kexalgorithms").unwrap_or_else(|| exchanges.collect());

    let mut ciphers = listed(options, "ciphers").unwrap_or_else(|| usual.cipher.to_vec());
    // The processor's own instructions make AES-GCM the fastest.
    ciphers.sort_by_key(|name| ![cipher::AES_128_GCM, cipher::AES_256_GCM].contains(name));

    let mut keys = usual.key.to_vec();
    // A host with several keys must show one that we can compare.
    keys.sort_by_key(|algorithm| !known.has_key_for(algorithm));
    let mut certificates = keys.clone();
    keys.retain(|algorithm| options.allows("hostkeyalgorithms", algorithm.as_str()));
    certificates.retain(|algorithm| {
        options.allows("hostkeyalgorithms", &name_of(algorithm, true))
            && (known.has_authority() || keys.is_empty())
    });

    let mut compressions = vec![compression::NONE, compression::ZLIB_LEGACY, compression::ZLIB];
    compressions.rotate_left(usize::from(options.flag("compression") == Some(true)));
    Preferred {
        kex: [&exchanges[..], &EXTENSIONS].concat().into(),
        key: keys.into(),
        host_key_certificates: certificates.into(),
        cipher: ciphers.into(),
        mac: listed(options, "macs").map_or(usual.mac, Into::into),
        compression: compressions.into(),
    }
}

/// `None` when there is no `ssh` to give the list.
fn listed<T: for<'a> TryFrom<&'a str>>(options: &Options, keyword: &str) -> Option<Vec<T>> {
    Some(options.text(keyword)?.split(',').filter_map(|name| T::try_from(name).ok()).collect())
}

fn is_extension(name: &str) -> bool {
    name.starts_with("ext-info-") || name.starts_with("kex-strict-")
}

/// As OpenSSH's lists spell it.
fn name_of(algorithm: &Algorithm, is_certificate: bool) -> String {
    let plain = algorithm.as_str();
    if is_certificate {
        format!("{}-cert-v01@openssh.com", plain.trim_end_matches("@openssh.com"))
    } else {
        plain.into()
    }
}

/// Why `host`, which offers `theirs`, has no algorithm of this kind in common with us.
pub fn mismatch(host: &str, kind: &AlgorithmKind, theirs: &[String]) -> Failure {
    let (what, keyword, is_ours): (_, _, fn(&str) -> bool) = match kind {
        AlgorithmKind::Kex => ("key exchange", "KexAlgorithms", |name| kex::Name::try_from(name).is_ok()),
        AlgorithmKind::Cipher => ("cipher", "Ciphers", |name| cipher::Name::try_from(name).is_ok()),
        AlgorithmKind::Mac => ("MAC", "MACs", |name| mac::Name::try_from(name).is_ok()),
        AlgorithmKind::Compression => ("compression", "Compression", |_| false),
        AlgorithmKind::Key => ("kind of host key", "HostKeyAlgorithms", |name| {
            Preferred::DEFAULT.key.iter().any(|algorithm| algorithm.as_str() == name)
        }),
    };
    let offered: Vec<_> = theirs.iter().map(String::as_str).filter(|name| !is_extension(name)).collect();
    let advice = match offered.iter().find(|name| is_ours(name) && !matches!(**name, "none" | "clear")) {
        Some(name) => format!("To allow one, give the host `{keyword} +{name}` in ~/.ssh/config."),
        None => {
            format!("None of those is supported here, whatever {keyword} says. Ask the host's administrator.")
        }
    };
    failure!(
        NeedsSetup,
        "No {what} could be agreed with {host}, which offers {:.1000}. {advice}",
        offered.join(", ")
    )
}

/// The hash with which an RSA key signs. A failure is a clause about a key that the configuration rules out.
pub async fn signing_hash(
    session: &Session,
    options: &Options,
    key: &KeyData,
    is_certificate: bool,
) -> Result<Option<HashAlg>> {
    if options.is_too_short(key) {
        bail!("an RSA key is shorter than RequiredRSASize");
    }
    let is_accepted = |algorithm: &Algorithm| {
        options.allows("pubkeyacceptedalgorithms", &name_of(algorithm, is_certificate))
    };
    let ruled_out =
        |algorithm| failure!("PubkeyAcceptedAlgorithms leaves out {}", name_of(&algorithm, is_certificate));
    if key.rsa().is_none() {
        return if is_accepted(&key.algorithm()) { Ok(None) } else { Err(ruled_out(key.algorithm())) };
    }
    let (large, small) = (Some(HashAlg::Sha512), Some(HashAlg::Sha256));
    let hashes = match session.best_supported_rsa_hash().await.ok().flatten() {
        Some(Some(best)) => vec![Some(best), small, None],
        Some(None) => vec![None],
        // A server too old to say has only SHA-1, which is used if the user has asked for it.
        None if options.text("pubkeyacceptedalgorithms").is_some() => vec![None, small, large],
        None => vec![small],
    };
    let accepted = hashes.iter().copied().find(|hash| is_accepted(&Algorithm::Rsa { hash: *hash }));
    accepted.ok_or_else(|| ruled_out(Algorithm::Rsa { hash: hashes[0] }))
}
