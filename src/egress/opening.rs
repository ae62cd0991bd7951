//! What a client's first bytes show: a TLS hello, an HTTP request, or neither.

use rustls::server::Acceptor;

use crate::provider_api::{Destination, Host};

const HANDSHAKE: u8 = 22;
const MOST_HEADERS: usize = 128;

#[derive(Debug, PartialEq)]
pub enum Opening {
    /// More must be read to tell.
    Unfinished,
    /// With the name that it asks for.
    Tls(Option<Host>),
    /// `CONNECT`, and the length of its head.
    Connect(Option<Destination>, usize),
    /// With the host of an absolute address, as a proxy is sent.
    Http(Option<Destination>),
    Other,
}

impl Opening {
    pub fn of(bytes: &[u8]) -> Self {
        if bytes.first() == Some(&HANDSHAKE) { hello(bytes) } else { request(bytes) }
    }
}

fn hello(mut bytes: &[u8]) -> Opening {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut bytes).is_ok_and(|length| length > 0) {
        match acceptor.accept() {
            Ok(Some(accepted)) => {
                return Opening::Tls(accepted.client_hello().server_name().and_then(Host::parse));
            }
            Ok(None) => {}
            Err(_) => return Opening::Tls(None),
        }
    }
    if bytes.is_empty() { Opening::Unfinished } else { Opening::Tls(None) }
}

fn request(bytes: &[u8]) -> Opening {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match (request.parse(bytes), request.method, request.path.unwrap_or_default()) {
        (Ok(httparse::Status::Partial), ..) => Opening::Unfinished,
        (Ok(httparse::Status::Complete(length)), Some("CONNECT"), target) => {
            Opening::Connect(Destination::parse(target, 443), length)
        }
        (Ok(_), _, target) => {
            let url = url::Url::parse(target).ok().filter(|url| url.scheme() == "http");
            Opening::Http(url.as_ref().and_then(Destination::of_url))
        }
        (Err(_), ..) => Opening::Other,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn hello_for(name: &str) -> Vec<u8> {
        let config = rustls::ClientConfig::builder_with_provider(crate::http::Route::crypto());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty());
        let name = name.to_owned().try_into().unwrap();
        let mut client = rustls::ClientConnection::new(config.with_no_client_auth().into(), name).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_hello_is_read_whole_even_across_records() {
        let (hello, named) = (hello_for("API.example.test"), Opening::Tls(Host::parse("api.example.test")));
        assert_eq!(Opening::of(&hello), named);
        assert!((0..hello.len()).all(|length| Opening::of(&hello[..length]) == Opening::Unfinished));
        let records =
            hello[5..].chunks(7).flat_map(|piece| [&[22, 3, 1, 0, piece.len() as u8], piece].concat());
        assert_eq!(Opening::of(&records.collect::<Vec<_>>()), named);
    }

    #[test]
    fn requests_and_other_protocols_are_told_apart() {
        let to = |text| Destination::parse(text, 0);
        assert_eq!(
            Opening::of(b"CONNECT a.test:22 HTTP/1.1\r\n\r\nSSH"),
            Opening::Connect(to("a.test:22"), 30)
        );
        assert_eq!(Opening::of(b"GET http://a.test/x HTTP/1.1\r\n\r\n"), Opening::Http(to("a.test:80")));
        assert_eq!(Opening::of(b"POST /x HTTP/1.1\r\nHost: a.test\r\n\r\n"), Opening::Http(None));
        assert_eq!(Opening::of(b"SSH-2.0-OpenSSH_9.2\r\n"), Opening::Other);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_hello_gives_no_panic_and_no_name_that_it_lacks(
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
            noise: Vec<u8>,
        ) {
            static HELLO: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| hello_for("api.example.test"));
            let mut bytes = HELLO.clone();
            damage.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            for bytes in [[&bytes[..], &noise].concat(), [&[HANDSHAKE], &noise[..]].concat(), noise] {
                if let Opening::Tls(Some(host)) = Opening::of(&bytes) {
                    prop_assert!(memchr::memmem::find(&bytes.to_ascii_lowercase(), host.to_string().as_bytes()).is_some());
                }
            }
        }
    }
}
