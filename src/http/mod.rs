//! Calls to outside services: how to reach them, when to try again, and what to tell the person.

mod address;
mod errors;
mod retry;
mod route;
mod service;
mod websocket;

pub use address::{base_url, plain_url, segment};
pub use errors::{ErrorFormat, ErrorReply};
pub use retry::{Effect, Fault, Outcome, Tolerate, retry, telling};
pub use route::Route;
pub use service::{Service, items};
pub use websocket::{WebSocket, open_websocket};
