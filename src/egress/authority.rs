//! One sandbox's own certificate authority. Its key is only ever in the daemon's memory.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use jiff::{Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio_rustls::TlsAcceptor;

use crate::failure::{OrFail, Result};
use crate::http::Route;
use crate::provider_api::Host;
use crate::state::locked;

pub struct Authority {
    /// All that it can vouch for. `None` is any host.
    pub hosts: Option<BTreeSet<Host>>,
    issuer: CertifiedIssuer<'static, KeyPair>,
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new(hosts: Option<BTreeSet<Host>>) -> Result<Self> {
        let mut own = dated(&format!("hermes-sandbox {}", crate::ids::random_hex(4)), Vec::new())?;
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let subtree = |name: String| match name.parse::<std::net::IpAddr>() {
            Ok(address) => GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(
                address,
                if address.is_ipv4() { 32 } else { 128 },
            )),
            Err(_) => GeneralSubtree::DnsName(name),
        };
        own.name_constraints = hosts.as_ref().map(|hosts| NameConstraints {
            permitted_subtrees: hosts.iter().flat_map(names_of).map(subtree).collect(),
            excluded_subtrees: Vec::new(),
        });
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(own, key));
        Ok(Self { hosts, issuer: issuer.or_fail("make a certificate authority")?, servers: Mutex::default() })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// It offers HTTP/1.1 alone.
    pub fn posing_as(&self, host: &Host) -> Result<TlsAcceptor> {
        const STEP: &str = "make a certificate";
        if let Some(config) = locked(&self.servers).get(host) {
            return Ok(config.clone().into());
        }
        let mut leaf = dated("hermes-sandbox relay", names_of(host))?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().or_fail(STEP)?;
        let certificate = leaf.signed_by(&key, &self.issuer).or_fail(STEP)?;
        let config = ServerConfig::builder_with_provider(Route::crypto())
            .with_safe_default_protocol_versions()
            .or_fail(STEP)?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            );
        let mut config = config.or_fail(STEP)?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(locked(&self.servers).entry(host.clone()).or_insert(config.into()).clone().into())
    }
}

/// All that a program inside may call it.
fn names_of(host: &Host) -> Vec<String> {
    let others = crate::provider_api::NAMES_OF_THIS_MACHINE.into_iter().chain(["127.0.0.1"]);
    others.filter(|_| *host == Host::localhost()).map(String::from).chain([host.to_string()]).collect()
}

fn dated(title: &str, names: Vec<String>) -> Result<CertificateParams> {
    let mut certificate = CertificateParams::new(names).or_fail("name a certificate")?;
    certificate.distinguished_name.push(DnType::CommonName, title);
    let year = i32::from(Timestamp::now().to_zoned_datetime(TimeZone::UTC).year());
    (certificate.not_before, certificate.not_after) =
        (rcgen::date_time_ymd(year - 1, 12, 1), rcgen::date_time_ymd(year + 2, 1, 1));
    Ok(certificate)
}
