//! The place of one sandbox, and the connection to it. A slot outlasts its sandbox while runs wait on it, so
//! that they share the next.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::{Notify, mpsc};

use super::queue::Queue;
use super::record::Record;
use crate::changes::mirror::Mirror;
use crate::egress::Gateway;
use crate::engine::route::Facts;
use crate::engine::sync::Synced;
use crate::executor::Executor;
use crate::ids::SandboxId;
use crate::protocol::PortRow;
use crate::provider_api::{Context, Handle, Sandbox, SandboxState, Shortage};
use crate::providers::Backend;
use crate::state::locked;

pub struct Slot {
    /// This machine itself is neither recorded nor listed.
    pub is_host: bool,
    /// Held while the sandbox is made, woken, stopped or removed.
    pub transition: tokio::sync::Mutex<()>,
    pub changed: Notify,
    pub queue: Arc<Queue>,
    state: Mutex<State>,
}

pub struct State {
    pub record: Record,
    pub link: Link,
    pub gateway: Arc<Gateway>,
    /// The settings that it was last used with, for what is done to it when no caller is there.
    pub backend: Option<Backend>,
    pub users: usize,
    pub has_keeper: bool,
    /// It is recorded as stopped, but a waking was begun and not seen to its end.
    pub is_half_woken: bool,
}

pub enum Link {
    Closed,
    Open(Arc<Connection>),
    /// A caller has been told so.
    Lost,
}

pub struct Connection {
    pub sandbox: Arc<dyn Sandbox>,
    pub executor: Box<dyn Executor>,
    pub has_helper: bool,
    pub facts: Facts,
    pub mirror: Option<Arc<Mirror>>,
    pub synced: tokio::sync::Mutex<Synced>,
    /// Nobody is present at a renewal, so its warnings wait here for a run's caller.
    pub warnings: (mpsc::Sender<String>, tokio::sync::Mutex<mpsc::Receiver<String>>),
    /// A caller has been told that a change waits for its next start.
    pub awaits_restart: AtomicBool,
}

impl Connection {
    /// The limit of ours that made a run fail, if one did. `output` is the last that the run printed.
    pub async fn explain_exit(&self, context: &Context, exit_code: i32, output: &[u8]) -> Option<String> {
        self.sandbox.explain_shortage(context, Shortage::suspected(exit_code, output)?).await
    }
}

impl State {
    /// The newest: a provider may change it while connected.
    pub fn handle(&self) -> Handle {
        let Link::Open(connection) = &self.link else { return self.record.handle.clone() };
        connection.sandbox.handle()
    }

    pub fn is_open(&self, connection: &Arc<Connection>) -> bool {
        matches!(&self.link, Link::Open(open) if Arc::ptr_eq(open, connection))
    }

    pub fn disconnect(&mut self, link: Link) {
        self.gateway.close();
        (self.record.handle, self.link) = (self.handle(), link);
    }
}

impl Slot {
    pub fn new(record: Record, is_host: bool) -> Arc<Self> {
        let state = Mutex::new(State {
            record,
            link: Link::Closed,
            gateway: Arc::default(),
            backend: None,
            users: 0,
            has_keeper: false,
            is_half_woken: false,
        });
        Arc::new(Self {
            is_host,
            transition: Default::default(),
            changed: Notify::new(),
            queue: Arc::default(),
            state,
        })
    }

    /// Never held across a wait.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    pub fn id(&self) -> SandboxId {
        let record = &self.lock().record;
        if self.is_host { record.backend.clone().into() } else { record.spec.id.clone() }
    }

    pub fn record(&self) -> Record {
        self.lock().record.clone()
    }

    pub fn state(&self) -> SandboxState {
        self.lock().record.state
    }

    pub fn connected(&self) -> Option<Arc<Connection>> {
        let Link::Open(open) = &self.lock().link else { return None };
        (open.sandbox.is_connected() && open.executor.is_connected()).then(|| open.clone())
    }

    pub fn ports(&self) -> Vec<PortRow> {
        let Record { backend, spec, .. } = self.record();
        let gateway = self.lock().gateway.clone();
        gateway.ports().iter().map(|port| port.row(&backend, self.id(), spec.project.clone())).collect()
    }

    pub fn is_in_use(&self) -> bool {
        self.lock().users > 0
    }
}
