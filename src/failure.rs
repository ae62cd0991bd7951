//! The one error type that crosses layers and the socket.

use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A message for a person: what failed, on what, and what to do next. It never holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// The few causes that callers treat differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// A setting or credential is missing or was rejected.
    NeedsSetup,
    /// The engine, host or service cannot be reached.
    Unavailable,
    /// The account has run out of quota or money.
    Quota,
    /// The sandbox has stopped, expired or been removed, so its connection is of no further use.
    Gone,
    /// The directory in which a run was judged is not there.
    MissingDirectory,
    #[serde(other)]
    Other,
}

/// A [`Failure`] from a format string, which may follow a kind: `failure!(Gone, "{id} has expired.")`.
macro_rules! failure {
    ($kind:ident, $($message:tt)+) => {
        $crate::failure::Failure::of($crate::failure::FailureKind::$kind, format!($($message)+))
    };
    ($($message:tt)+) => { $crate::failure::Failure::new(format!($($message)+)) };
}

/// Returns a [`failure!`].
macro_rules! bail {
    ($($failure:tt)+) => { return Err($crate::failure::failure!($($failure)+)) };
}
pub(crate) use {bail, failure};

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self::of(FailureKind::Other, message)
    }

    pub fn of(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// A failed step on one of the host's files, with the advice that fits its cause.
    pub fn file(verb: &str, path: &Path, error: &std::io::Error) -> Self {
        use std::io::ErrorKind::{
            NotFound, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull,
        };
        let advice = match error.kind() {
            StorageFull | QuotaExceeded => " Free some disk space and try again.",
            PermissionDenied | ReadOnlyFilesystem => " Check its owner and permissions.",
            NotFound => " Check the path.",
            _ => "",
        };
        failure!("Could not {verb} {}: {error}.{advice}", path.display())
    }
}

/// Names the step that a foreign error interrupted.
pub trait OrFail<T> {
    /// `step` completes "Could not …".
    fn or_fail(self, step: &str) -> Result<T>;
}

impl<T, E: Display> OrFail<T> for Result<T, E> {
    fn or_fail(self, step: &str) -> Result<T> {
        self.map_err(|error| failure!("Could not {step}: {error}."))
    }
}

/// For `map_err`: as [`Failure::file`].
pub fn failed_to(verb: &str, path: &Path) -> impl Fn(std::io::Error) -> Failure + Copy {
    move |error| Failure::file(verb, path, &error)
}
