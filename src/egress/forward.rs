//! Passes HTTP/1.1 on a request at a time, for where a request must be checked or changed. It follows no redirect.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONNECTION, HOST, HeaderValue, PROXY_AUTHORIZATION};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use super::proxies::Proxy;
use super::secrets::{Echoes, Swaps};
use super::stream::{Stream, boxed, relay};
use crate::provider_api::Destination;

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

pub struct Forwarding<'a> {
    pub to: &'a Destination,
    pub is_tls: bool,
    pub swaps: Swaps,
    pub is_downloads_only: bool,
    /// The server is this proxy, which takes whole addresses.
    pub proxy: Option<&'a Proxy>,
    /// Is told why a request was not passed on.
    pub refused: &'a (dyn Fn(String) + Sync),
}

impl Forwarding<'_> {
    pub async fn run(&self, client: Stream, server: Stream) {
        let mut builder = hyper::client::conn::http1::Builder::new();
        let Ok((sender, to_server)) =
            builder.preserve_header_case(true).handshake(TokioIo::new(server)).await
        else {
            return;
        };
        let (sender, upgrades) = (Mutex::new(sender), std::sync::Mutex::new(None));
        let service = service_fn(|mut request: Request<Incoming>| {
            let (sender, upgrades) = (&sender, &upgrades);
            async move {
                let of_client = hyper::upgrade::on(&mut request);
                let mut answer = self.pass_on(request, sender).await?;
                if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
                    *crate::state::locked(upgrades) = Some((of_client, hyper::upgrade::on(&mut answer)));
                }
                hyper::Result::Ok(answer)
            }
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        let to_client = builder.preserve_header_case(true).auto_date_header(false).half_close(true);
        let mut to_client =
            std::pin::pin!(to_client.serve_connection(TokioIo::new(client), service).with_upgrades());
        let mut to_server = std::pin::pin!(to_server.with_upgrades());
        let is_upgraded = || crate::state::locked(&upgrades).is_some();
        tokio::select! {
            _ = &mut to_client => if is_upgraded() { drop(to_server.await) },
            _ = &mut to_server => {
                // The client must learn that the server has closed, after the answer that is on its way.
                tokio::select! { biased; _ = &mut to_client => {}, () = std::future::ready(()) => {
                    if !is_upgraded() {
                        to_client.as_mut().graceful_shutdown();
                    }
                    drop(to_client.await);
                }}
            }
        }
        let upgrade = crate::state::locked(&upgrades).take();
        if let Some((client, server)) = upgrade
            && let Ok((client, server)) = tokio::try_join!(client, server)
        {
            relay(boxed(TokioIo::new(client)), boxed(TokioIo::new(server))).await;
        }
    }

    async fn pass_on(
        &self,
        mut request: Request<Incoming>,
        sender: &Mutex<SendRequest<Incoming>>,
    ) -> hyper::Result<Response<Body>> {
        if let Some(objection) = self.objection(&request) {
            let mut answer = Response::new(
                Full::from(format!("hermes-sandbox: {objection}\n"))
                    .map_err(|never: Infallible| match never {})
                    .boxed_unsync(),
            );
            *answer.status_mut() = StatusCode::FORBIDDEN;
            answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            (self.refused)(objection);
            return Ok(answer);
        }
        let takes_us_for_proxy = request.uri().authority().is_some();
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let target = if self.proxy.is_some() { format!("http://{}{path}", self.to) } else { path.into() };
        target.parse::<Uri>().into_iter().for_each(|target| *request.uri_mut() = target);
        let headers = request.headers_mut();
        headers.remove(PROXY_AUTHORIZATION);
        headers.remove("proxy-connection");
        let echoes = self.swaps.put_in(headers);
        if !echoes.is_empty() {
            // A secret could not be found in a compressed answer.
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        headers.extend(self.proxy.and_then(Proxy::credentials).map(|it| (PROXY_AUTHORIZATION, it.clone())));

        let mut sender = sender.lock().await;
        sender.ready().await?;
        let mut answer = sender.send_request(request).await?;
        if takes_us_for_proxy && answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            // Its next request may be for another host.
            answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        echoes.take_from_headers(answer.headers_mut());
        Ok(answer
            .map(|body| if echoes.is_empty() { body.boxed_unsync() } else { without_echoes(body, echoes) }))
    }

    fn objection(&self, request: &Request<Incoming>) -> Option<String> {
        // One address may serve many sites, and the request says which.
        let hosts = request.headers().get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default());
        let named: Vec<_> = hosts.chain(request.uri().authority().map(|it| it.as_str())).collect();
        let is_ours = |named: &&str| Destination::parse(named, 0).is_some_and(|it| it.host == self.to.host);
        match *request.method() {
            _ if !named.iter().all(is_ours) || (named.is_empty() && self.is_tls) => {
                Some("A request on it named another host.".into())
            }
            Method::GET | Method::HEAD => None,
            Method::TRACE | Method::CONNECT => Some(format!("{} is not passed on.", request.method())),
            _ => self
                .is_downloads_only
                .then(|| "It is for downloads only (hermes_sandbox.downloads_only).".into()),
        }
    }
}

fn without_echoes(body: Incoming, echoes: Echoes) -> Body {
    let pieces = stream::unfold(Some((body.into_data_stream(), echoes)), async |state| {
        let (mut pieces, mut echoes) = state?;
        Some(match pieces.next().await {
            Some(piece) => (piece.map(|piece| echoes.take_from_piece(&piece)), Some((pieces, echoes))),
            None => (Ok(echoes.rest()), None),
        })
    });
    StreamBody::new(pieces.map(|piece| piece.map(|bytes| Frame::data(Bytes::from(bytes))))).boxed_unsync()
}
