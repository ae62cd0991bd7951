//! Every sandbox of ours. Each is recorded before it is made, so that a crash loses track of none.

mod changes;
mod idle;
mod lease;
mod leftovers;
mod listing;
mod manage;
mod omissions;
mod queue;
mod record;
mod slot;
mod spend;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
pub use lease::Lease;
use record::{Record, Tenancy};
pub use slot::Connection;
use slot::Slot;
use spend::Ledger;

use super::locked;
use super::route::{Facts, Route};
use crate::failure::{Failure, Result};
use crate::protocol::PortRow;
use crate::provider_api::SandboxState;
use crate::state::{StateDirs, Store};

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Stored {
    sandboxes: Vec<Record>,
    spend: Ledger,
}

pub struct Sandboxes {
    store: Store<Stored>,
    /// Why the records could not be read. No sandbox is made until they can be.
    unreadable: Mutex<Option<Failure>>,
    slots: Mutex<Vec<Arc<Slot>>>,
    ledger: Mutex<Ledger>,
    has_adopted: AtomicBool,
    /// By backend: why its last connection did without the helper.
    fallbacks: Mutex<HashMap<String, Option<String>>>,
}

impl Sandboxes {
    pub fn load(places: &StateDirs) -> Self {
        let sandboxes = Self {
            store: Store::new(places.host.join("sandboxes.json"), record::FORMAT_VERSION),
            unreadable: Mutex::default(),
            slots: Mutex::default(),
            ledger: Mutex::default(),
            has_adopted: AtomicBool::new(false),
            fallbacks: Mutex::default(),
        };
        *locked(&sandboxes.unreadable) = sandboxes.read().err();
        sandboxes
    }

    fn read(&self) -> Result<()> {
        let stored = self.store.read()?;
        *locked(&self.ledger) = stored.spend;
        locked(&self.slots).extend(stored.sandboxes.into_iter().map(|record| Slot::new(record, false)));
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
    pub fn known_facts(&self, route: &Route) -> Option<Facts> {
        let slots = locked(&self.slots);
        let slot = slots.iter().find(|slot| slot.lock().record.serves(route))?;
        let Record { state, workdir, home, spec, .. } = &slot.lock().record;
        let facts = || Facts::new(&spec.plan, spec.project.as_deref(), workdir.clone(), home.clone());
        matches!(state, SandboxState::Running | SandboxState::Stopped).then(facts)
    }

    pub fn is_connected(&self, route: &Route) -> bool {
        locked(&self.slots).iter().any(|slot| slot.connected().is_some() && slot.lock().record.serves(route))
    }

    pub fn fallback_reason(&self, backend: &str) -> Option<String> {
        locked(&self.fallbacks).get(backend).cloned().flatten()
    }

    pub fn ports(&self) -> Vec<PortRow> {
        self.existing().iter().flat_map(|slot| slot.ports()).collect()
    }

    /// The folders of this machine that any of them can write in.
    pub fn writable_folders(&self) -> Vec<PathBuf> {
        let mounts = self.existing().into_iter().flat_map(|slot| {
            let Record { spec, workdir, home, .. } = slot.record();
            [Facts::new(&spec.plan, spec.project.as_deref(), workdir, home).mounts, spec.plan.mounts].concat()
        });
        mounts.filter(|mount| mount.writable).map(|mount| mount.host).collect()
    }

    /// How many are running under our care.
    pub fn kept(&self) -> usize {
        locked(&self.slots).iter().filter(|slot| slot.lock().has_keeper).count()
    }

    fn take_slot(&self, route: &Route) -> Arc<Slot> {
        let mut slots = locked(&self.slots);
        slots.retain(|slot| slot.is_in_use() || slot.state() != SandboxState::Gone);
        let slot = slots.iter().find(|slot| slot.lock().record.serves(route)).cloned();
        let slot = slot.unwrap_or_else(|| {
            let slot = Slot::new(Record::unmade(route), route.backend.description.is_host());
            slots.push(slot.clone());
            slot
        });
        slot.lock().users += 1;
        slot
    }

    fn existing(&self) -> Vec<Arc<Slot>> {
        locked(&self.slots).iter().filter(|slot| slot.state() != SandboxState::Gone).cloned().collect()
    }

    /// Changes a record, brings its bill up to date, and stores both. A sandbox that is gone leaves the file.
    fn update(&self, slot: &Slot, change: impl FnOnce(&mut Record)) -> Result<()> {
        let (record, charges) = {
            let record = &mut slot.lock().record;
            let charges = record.unbilled(Timestamp::now());
            change(record);
            record.billed_until = Timestamp::now();
            (record.clone(), charges)
        };
        slot.changed.notify_one();
        if slot.is_host {
            return Ok(());
        }
        locked(&self.ledger).add(&record.spec.id, &charges);
        self.store.update(|stored| {
            stored.spend.add(&record.spec.id, &charges);
            stored.sandboxes.retain(|stored| stored.spec.id != record.spec.id);
            if record.state != SandboxState::Gone {
                stored.sandboxes.push(record);
            }
        })
    }
}

impl Tenancy {
    fn of(route: &Route) -> Self {
        let is_isolated = !route.persistent && route.backend.description.session_isolated_when_nonpersistent;
        match &route.key.name {
            _ if route.ephemeral => Self::Run,
            Some(session) if is_isolated => Self::Session(session.clone()),
            _ => Self::Shared,
        }
    }
}
