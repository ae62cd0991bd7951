//! One end of a connection, and passing bytes between two.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{self, select};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;

/// Most connections carry little, and there may be thousands.
const SMALL_BUFFER: usize = 8 << 10;
const LARGE_BUFFER: usize = 256 << 10;
/// After this much, a connection counts as a download.
const BULK: usize = 128 << 10;
const LAST_WORDS: Duration = Duration::from_secs(5);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A socket is kept apart, as the kernel can move bytes between two by itself.
pub type Stream = Either<TcpStream, Box<dyn Duplex>>;

pub fn boxed(stream: impl Duplex + 'static) -> Stream {
    Either::Right(Box::new(stream))
}

/// Puts back what has been read of a stream.
pub fn with_start(start: Vec<u8>, stream: impl Duplex + 'static) -> Stream {
    let (reader, writer) = tokio::io::split(stream);
    boxed(tokio::io::join(io::Cursor::new(start).chain(reader), writer))
}

/// Which side of one direction has failed.
enum Break {
    Source,
    Sink,
}

/// Until both directions have ended, or either fails.
pub async fn relay(mut one: Stream, mut other: Stream) {
    let is_whole = if let (Either::Left(one), Either::Left(other)) = (&mut one, &mut other) {
        let ((mut from_one, mut to_one), (mut from_other, mut to_other)) = (one.split(), other.split());
        both(pour(&mut from_one, &mut to_other), pour(&mut from_other, &mut to_one)).await
    } else {
        let ((mut from_one, mut to_one), (mut from_other, mut to_other)) =
            (tokio::io::split(&mut one), tokio::io::split(&mut other));
        both(copy(&mut from_one, &mut to_other, usize::MAX), copy(&mut from_other, &mut to_one, usize::MAX))
            .await
    };
    if !is_whole {
        [one, other].into_iter().for_each(reset);
    }
}

async fn both(
    outward: impl Future<Output = Result<bool, Break>>,
    inward: impl Future<Output = Result<bool, Break>>,
) -> bool {
    match select(pin!(outward), pin!(inward)).await {
        future::Either::Left((first, rest)) => finish(first, rest).await,
        future::Either::Right((first, rest)) => finish(first, rest).await,
    }
}

async fn finish(first: Result<bool, Break>, rest: impl Future<Output = Result<bool, Break>>) -> bool {
    match first {
        Ok(_) => rest.await.is_ok(),
        // A server that refuses an upload says why before it closes.
        Err(Break::Sink) => (timeout(LAST_WORDS, rest).await, false).1,
        Err(Break::Source) => false,
    }
}

/// Closes it so that the other side cannot take a part for the whole. For a tunnel, dropping it does that.
pub fn reset(stream: Stream) {
    if let Either::Left(socket) = stream {
        let _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
    }
}

/// Stops once it has passed `enough`. True if it came to the end first, which it passes on too.
async fn copy(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    enough: usize,
) -> Result<bool, Break> {
    let (mut buffer, mut passed) = (Vec::new(), 0_usize);
    while passed < enough {
        buffer.clear();
        buffer.reserve(if passed < BULK { SMALL_BUFFER } else { LARGE_BUFFER });
        if from.read_buf(&mut buffer).await.map_err(|_| Break::Source)? == 0 {
            // The other side may have closed already, with its answer still to be read.
            let _ = to.shutdown().await;
            return Ok(true);
        }
        to.write_all(&buffer).await.and(to.flush().await).map_err(|_| Break::Sink)?;
        passed = passed.saturating_add(buffer.len());
    }
    Ok(false)
}

async fn pour(
    from: &mut tokio::net::tcp::ReadHalf<'_>,
    to: &mut tokio::net::tcp::WriteHalf<'_>,
) -> Result<bool, Break> {
    #[cfg(target_os = "linux")]
    if copy(from, to, BULK).await? {
        return Ok(true);
    } else if let Ok(pipe) = io::pipe() {
        splice(from.as_ref(), pipe, to.as_ref()).await?;
    }
    copy(from, to, usize::MAX).await
}

/// Moves pages through the pipe, without copying them, up to the end of `from`.
#[cfg(target_os = "linux")]
async fn splice(
    from: &TcpStream,
    (outlet, inlet): (io::PipeReader, io::PipeWriter),
    to: &TcpStream,
) -> Result<(), Break> {
    use rustix::pipe::{SpliceFlags, splice};
    use tokio::io::Interest;
    crate::helper::widen(&inlet);
    loop {
        let filling = || Ok(splice(from, None, &inlet, None, 1 << 20, SpliceFlags::NONBLOCK)?);
        let mut held = from.async_io(Interest::READABLE, filling).await.map_err(|_| Break::Source)?;
        if held == 0 {
            return Ok(());
        }
        while held > 0 {
            let emptying = || Ok(splice(&outlet, None, to, None, held, SpliceFlags::NONBLOCK)?);
            held -= to.async_io(Interest::WRITABLE, emptying).await.map_err(|_| Break::Sink)?;
        }
    }
}
