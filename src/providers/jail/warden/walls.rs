//! What each way of confining the helper must do.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;

use crate::provider_api::Descriptors;
use crate::providers::jail::layout::Layout;

/// Dropping it ends every process inside.
pub trait Walls {
    /// Gives the folders of which no overlay could be made.
    fn arrange(&mut self, layout: Layout) -> io::Result<Vec<PathBuf>>;

    fn refresh(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn descriptors(&self, _wanted: Descriptors) -> io::Result<Vec<OwnedFd>> {
        Err(io::Error::other("it has no network of its own"))
    }

    /// Starts the helper inside.
    fn helper(&self) -> io::Result<Command>;

    /// Returns when `socket` has something to read.
    fn wait_for(&mut self, _socket: BorrowedFd<'_>) -> io::Result<()> {
        Ok(())
    }
}

/// For a jail with no process 1, whose end would do this.
pub fn kill_descendants() {
    let own = std::process::id().cast_signed();
    crate::helper::processes::kill(|process| process.parent == own);
}

/// Names the step in an error. `step` completes "could not …".
pub fn during<E: Into<io::Error>>(step: impl std::fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("could not {step}: {error}"))
    }
}
