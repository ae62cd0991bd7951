//! Every sandbox of ours. Each is recorded before it is made, so that a crash loses track of none.

mod idle;
mod lease;
mod leftovers;
mod listing;
mod manage;
mod record;
mod spend;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
pub use lease::Lease;
use record::{Book, Record, Tenancy};
use spend::Ledger;
use tokio::sync::Notify;

use super::destination::Destination;
use super::locked;
use super::sync::Synced;
use crate::failure::{Failure, Result};
use crate::provider::{Facts, Sandbox, SandboxState};
use crate::providers::Backend;
use crate::state::{Places, Store};

pub struct Sandboxes {
    store: Store<Book>,
    /// Why the records could not be read. No sandbox is made until they can be.
    unreadable: Mutex<Option<Failure>>,
    slots: Mutex<Vec<Arc<Slot>>>,
    ledger: Mutex<Ledger>,
    has_adopted: AtomicBool,
}

/// The place of one sandbox. It outlasts the sandbox while runs are waiting on it, so that they share the next.
struct Slot {
    record: Mutex<Record>,
    /// This machine itself is neither recorded nor listed.
    is_host: bool,
    /// Held while the sandbox is made, woken, stopped or removed.
    transition: tokio::sync::Mutex<()>,
    connection: Mutex<Option<Arc<dyn Sandbox>>>,
    /// The settings that it was last used with, for what is done to it when no caller is there.
    backend: Mutex<Option<Backend>>,
    synced: tokio::sync::Mutex<Synced>,
    users: AtomicUsize,
    has_keeper: AtomicBool,
    changed: Notify,
    /// A caller has been told that the connection was lost.
    loss_is_known: AtomicBool,
}

impl Slot {
    fn new(record: Record, is_host: bool) -> Arc<Self> {
        Arc::new(Self {
            record: Mutex::new(record),
            is_host,
            transition: Default::default(),
            connection: Mutex::default(),
            backend: Mutex::default(),
            synced: Default::default(),
            users: AtomicUsize::new(0),
            has_keeper: AtomicBool::new(false),
            changed: Notify::new(),
            loss_is_known: AtomicBool::new(false),
        })
    }

    fn record(&self) -> Record {
        locked(&self.record).clone()
    }

    fn state(&self) -> SandboxState {
        locked(&self.record).state
    }

    fn connected(&self) -> Option<Arc<dyn Sandbox>> {
        locked(&self.connection).clone().filter(|sandbox| sandbox.is_connected())
    }

    fn is_in_use(&self) -> bool {
        self.users.load(Ordering::SeqCst) > 0
    }
}

impl Sandboxes {
    pub fn load(places: &Places) -> Self {
        let sandboxes = Self {
            store: Store::new(places.host.join("sandboxes.json"), record::FORMAT_VERSION),
            unreadable: Mutex::default(),
            slots: Mutex::default(),
            ledger: Mutex::default(),
            has_adopted: AtomicBool::new(false),
        };
        *locked(&sandboxes.unreadable) = sandboxes.read().err();
        sandboxes
    }

    fn read(&self) -> Result<()> {
        let book = self.store.read()?;
        *locked(&self.ledger) = book.spend;
        locked(&self.slots).extend(book.sandboxes.into_iter().map(|record| Slot::new(record, false)));
        Ok(())
    }

    /// Tries unreadable records again, as the person may have mended them.
    fn require_records(&self) -> Result<()> {
        let mut unreadable = locked(&self.unreadable);
        if unreadable.is_some() {
            *unreadable = self.read().err();
        }
        unreadable.clone().map_or(Ok(()), Err)
    }

    /// What is known of the destination's sandbox without waking it.
    pub fn known_facts(&self, destination: &Destination) -> Option<Facts> {
        let slots = locked(&self.slots);
        let slot = slots.iter().find(|slot| locked(&slot.record).serves(destination))?;
        let record = locked(&slot.record);
        let is_made = matches!(record.state, SandboxState::Running | SandboxState::Stopped);
        is_made.then(|| Facts {
            workdir: record.workdir.clone(),
            home: record.home.clone(),
            mounts: record.spec.plan.mounts.clone(),
            ..Facts::default()
        })
    }

    /// How many are running under our care.
    pub fn kept(&self) -> usize {
        locked(&self.slots).iter().filter(|slot| slot.has_keeper.load(Ordering::SeqCst)).count()
    }

    fn take_slot(&self, destination: &Destination) -> Arc<Slot> {
        let mut slots = locked(&self.slots);
        slots.retain(|slot| slot.is_in_use() || slot.state() != SandboxState::Gone);
        let slot = slots.iter().find(|slot| locked(&slot.record).serves(destination)).cloned();
        let slot = slot.unwrap_or_else(|| {
            let slot = Slot::new(Record::unmade(destination), destination.backend.description.is_host());
            slots.push(slot.clone());
            slot
        });
        slot.users.fetch_add(1, Ordering::SeqCst);
        slot
    }

    fn existing(&self) -> Vec<Arc<Slot>> {
        locked(&self.slots).iter().filter(|slot| slot.state() != SandboxState::Gone).cloned().collect()
    }

    /// Changes a record, brings its bill up to date, and stores both. A sandbox that is gone leaves the file.
    fn update(&self, slot: &Slot, change: impl FnOnce(&mut Record)) -> Result<()> {
        let (record, charges) = {
            let mut record = locked(&slot.record);
            let charges = record.unbilled(Timestamp::now());
            change(&mut record);
            record.billed_until = Timestamp::now();
            (record.clone(), charges)
        };
        slot.changed.notify_one();
        if slot.is_host {
            return Ok(());
        }
        locked(&self.ledger).add(&record.spec.id, &charges);
        self.store.update(|book| {
            book.spend.add(&record.spec.id, &charges);
            book.sandboxes.retain(|stored| stored.spec.id != record.spec.id);
            if record.state != SandboxState::Gone {
                book.sandboxes.push(record);
            }
        })
    }
}

impl Tenancy {
    fn of(destination: &Destination) -> Self {
        let is_isolated =
            !destination.persistent && destination.backend.description.session_isolated_when_nonpersistent;
        match &destination.key.name {
            _ if destination.ephemeral => Self::Run,
            Some(session) if is_isolated => Self::Session(session.clone()),
            _ => Self::Shared,
        }
    }
}
