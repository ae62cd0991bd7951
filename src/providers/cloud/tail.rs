//! Follows a program's output over HTTP, and attaches again when the stream breaks.

use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use reqwest::Response;
use tokio::time::Instant;

use crate::failure::{Result, bail};
use crate::provider_api::Event;

const MOST_FRUITLESS_STREAMS: u32 = 5;
/// A silent stream that lasted this long was cut for being idle, which is no sign of trouble.
const HEALTHY_STREAM: Duration = Duration::from_secs(10);
const LONGEST_MESSAGE: usize = 64 << 20;

/// A vendor's stream of one program's output.
#[async_trait]
pub trait Tail: Send + 'static {
    /// Whether a new stream continues at the very byte where the last message ended.
    fn resumes_exactly(&self) -> bool;

    async fn attach(&mut self) -> Result<Response>;

    /// Removes one message from the front of `received`. `None` if it has not all arrived.
    fn take(&mut self, received: &mut BytesMut) -> Result<Option<Message>>;
}

pub enum Message {
    Event(Event),
    /// A keepalive, or something only the vendor's client needs.
    Other,
    /// The vendor has given up on this stream, though the program may run on.
    Broken,
}

struct TailReader {
    tail: Box<dyn Tail>,
    response: Option<Response>,
    received: BytesMut,
    attached: Instant,
    fruitless_streams: u32,
}

/// Attaches when the first event is wanted, unless `response` is already a stream.
pub fn follow(tail: impl Tail, response: Option<Response>) -> BoxStream<'static, Result<Event>> {
    let (tail, received) = (Box::new(tail), BytesMut::new());
    let reader = TailReader { tail, response, received, attached: Instant::now(), fruitless_streams: 0 };
    let step = async |reader: Option<TailReader>| {
        let mut reader = reader?;
        let event = reader.next().await;
        let continues = !matches!(event, Err(_) | Ok(Event::Exit(_)));
        Some((event, continues.then_some(reader)))
    };
    stream::unfold(Some(reader), step).boxed()
}

impl TailReader {
    async fn next(&mut self) -> Result<Event> {
        loop {
            match self.next_message().await? {
                Message::Other => continue,
                Message::Event(event) => {
                    self.fruitless_streams = 0;
                    return Ok(event);
                }
                Message::Broken => {}
            }
            self.response = None;
            self.received.clear();
            let was_healthy = self.attached.elapsed() > HEALTHY_STREAM;
            self.fruitless_streams = if was_healthy { 0 } else { self.fruitless_streams + 1 };
            if self.fruitless_streams > MOST_FRUITLESS_STREAMS {
                bail!(
                    Unavailable,
                    "The stream of the command's output keeps breaking. Check your network and proxy."
                );
            }
            tokio::time::sleep(Duration::from_millis(200) * self.fruitless_streams.saturating_sub(1)).await;
            if !self.tail.resumes_exactly() {
                return Ok(Event::Reattached);
            }
        }
    }

    async fn next_message(&mut self) -> Result<Message> {
        let response = match &mut self.response {
            Some(response) => response,
            None => {
                let response = self.tail.attach().await?;
                self.attached = Instant::now();
                self.response.insert(response)
            }
        };
        loop {
            if let Some(message) = self.tail.take(&mut self.received)? {
                return Ok(message);
            }
            match response.chunk().await {
                Ok(Some(bytes)) if self.received.len() < LONGEST_MESSAGE => {
                    self.received.extend_from_slice(&bytes)
                }
                _ => return Ok(Message::Broken),
            }
        }
    }
}
