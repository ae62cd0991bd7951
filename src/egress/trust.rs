//! The certificate authorities that this machine trusts.

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio_rustls::TlsConnector;

use super::stream::{Stream, boxed};
use crate::http::Route;
use crate::provider_api::Host;

/// Debian's and Alpine's, Fedora's, and SUSE's.
const BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

/// By path where that can be, as the library goes by the variables of whoever started the daemon.
static SYSTEMS: LazyLock<Vec<CertificateDer<'static>>> = LazyLock::new(|| {
    let bundle = BUNDLES.map(Path::new).into_iter().find(|bundle| bundle.is_file());
    bundle.map_or_else(load_native_certs, |bundle| load_certs_from_paths(Some(bundle), None)).certs
});

pub struct Trust {
    /// The caller's own, as PEM.
    extra: Vec<u8>,
    config: OnceLock<Arc<ClientConfig>>,
}

impl Trust {
    pub fn new(extra: Vec<u8>) -> Self {
        Self { extra, config: OnceLock::new() }
    }

    pub fn has_extra(&self, extra: &[u8]) -> bool {
        self.extra == extra
    }

    fn certificates(&self) -> impl Iterator<Item = CertificateDer<'static>> {
        let extra = CertificateDer::pem_slice_iter(&self.extra).flatten().filter(|it| !SYSTEMS.contains(it));
        SYSTEMS.iter().cloned().chain(extra)
    }

    /// Written anew, so that a key in the caller's file stays out of it.
    pub fn pem(&self) -> String {
        let block = |certificate: CertificateDer<'_>| {
            let lines: String =
                certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
            format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
        };
        self.certificates().map(block).collect()
    }

    /// Speaks TLS over the stream, once its server has shown that it is `host`.
    pub async fn secure(&self, stream: Stream, host: &Host) -> io::Result<Stream> {
        let builder =
            ClientConfig::builder_with_provider(Route::crypto()).with_safe_default_protocol_versions();
        let builder = builder.map_err(io::Error::other)?;
        let config = self.config.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.certificates());
            builder.with_root_certificates(roots).with_no_client_auth().into()
        });
        let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
        TlsConnector::from(config.clone()).connect(name, stream).await.map(boxed)
    }
}
