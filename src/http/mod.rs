//! Calls to outside services: how to reach them, when to try again, and what to tell the person.

mod address;
mod retry;
mod route;
mod service;
mod voice;
mod websocket;

pub use address::{base_url, plain_url, segment};
pub use retry::{Effect, Fault, Outcome, retry};
pub use route::Route;
pub use service::Service;
pub use voice::{Refusal, Voice};
pub use websocket::{WebSocket, open_websocket};
