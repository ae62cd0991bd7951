//! One end of a connection within the daemon. As with a socket, an end that is dropped before it is shut down has
//! been reset, and its other end does not take what it has read for the whole.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

use crate::helper::frame::PIECE;

pub struct Tunnel {
    stream: DuplexStream,
    is_shut: Arc<AtomicBool>,
    is_other_shut: Arc<AtomicBool>,
}

impl Tunnel {
    pub fn pair() -> (Self, Self) {
        let ((stream, other), is_shut, is_other_shut) =
            (tokio::io::duplex(PIECE), Arc::default(), Arc::default());
        let other =
            Self { stream: other, is_shut: Arc::clone(&is_other_shut), is_other_shut: Arc::clone(&is_shut) };
        (Self { stream, is_shut, is_other_shut }, other)
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let is_cut = room > 0 && buffer.remaining() == room && !self.is_other_shut.load(Ordering::Acquire);
        Poll::Ready(if is_cut { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) })
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_shut.store(true, Ordering::Release);
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
