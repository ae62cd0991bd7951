//! Content by its hash, in append-only packs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::block;
use crate::changes::state::Hash;

const LARGEST_PACK: u32 = 32 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    pack: u32,
    offset: u32,
    length: u32,
}

struct Pack {
    file: Arc<File>,
    length: u32,
    /// How much of it has reached the disk.
    synced: u32,
}

/// Each pack's number, and how much of it had reached the disk.
pub type Lengths = BTreeMap<u32, u32>;

pub struct Objects {
    folder: PathBuf,
    places: HashMap<Hash, Place>,
    packs: BTreeMap<u32, Pack>,
    /// No number is used twice, as an older checkpoint may still name it.
    next_pack: u32,
}

impl Objects {
    /// `places` are those within `synced`. What follows in each pack is read and checked, up to a torn end.
    pub fn open(folder: PathBuf, synced: &Lengths, places: Vec<(Hash, Place)>) -> io::Result<Self> {
        let next_pack = synced.last_key_value().map_or(0, |(number, _)| number + 1);
        let mut objects =
            Self { folder, places: HashMap::from_iter(places), packs: BTreeMap::new(), next_pack };
        for number in super::numbered_files(&objects.folder)? {
            let number = number as u32;
            let file = File::options().read(true).write(true).open(objects.path(number))?;
            let synced = synced.get(&number).map_or(0, |synced| *synced).min(file.metadata()?.len() as u32);
            let (mut tail, mut length) = (BufReader::new(&file), synced);
            tail.seek(SeekFrom::Start(synced.into()))?;
            while let Ok((hash, _, stored)) = block::read(&mut tail) {
                objects.places.insert(hash, Place { pack: number, offset: length, length: stored });
                length += stored;
            }
            objects.packs.insert(number, Pack { file: Arc::new(file), length, synced });
            objects.next_pack = objects.next_pack.max(number + 1);
        }
        let packs = &objects.packs;
        objects
            .places
            .retain(|_, it| packs.get(&it.pack).is_some_and(|pack| it.offset + it.length <= pack.length));
        Ok(objects)
    }

    fn path(&self, number: u32) -> PathBuf {
        self.folder.join(number.to_string())
    }

    pub fn has(&self, hash: &Hash) -> bool {
        self.places.contains_key(hash)
    }

    pub fn get(&self, hash: &Hash) -> io::Result<Vec<u8>> {
        let (found, plain, _) = block::read(&mut &self.stored(hash)?[..])?;
        if found == *hash { Ok(plain) } else { Err(block::damaged()) }
    }

    fn stored(&self, hash: &Hash) -> io::Result<Vec<u8>> {
        let place = self.places.get(hash).ok_or_else(block::damaged)?;
        let mut bytes = vec![0; place.length as usize];
        let pack = self.packs.get(&place.pack).ok_or_else(block::damaged)?;
        pack.file.read_exact_at(&mut bytes, place.offset.into())?;
        Ok(bytes)
    }

    /// After a failed write, the next one takes its place.
    pub fn put(&mut self, hash: Hash, block: &[u8]) -> io::Result<()> {
        if self.packs.last_key_value().is_none_or(|(_, pack)| pack.length >= LARGEST_PACK) {
            self.start_pack()?;
        }
        let Some((number, pack)) = self.packs.iter_mut().next_back() else { return Err(block::damaged()) };
        pack.file.write_all_at(block, pack.length.into())?;
        self.places.insert(hash, Place { pack: *number, offset: pack.length, length: block.len() as u32 });
        pack.length += block.len() as u32;
        Ok(())
    }

    fn start_pack(&mut self) -> io::Result<()> {
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(self.path(self.next_pack))?;
        self.packs.insert(self.next_pack, Pack { file: Arc::new(file), length: 0, synced: 0 });
        self.next_pack += 1;
        Ok(())
    }

    /// The packs to sync, and what to tell [`Self::note_synced`] afterwards.
    pub fn unsynced(&self) -> (Vec<Arc<File>>, Lengths) {
        let packs = self.packs.iter().filter(|(_, pack)| pack.synced < pack.length);
        packs.map(|(number, pack)| (pack.file.clone(), (*number, pack.length))).unzip()
    }

    pub fn note_synced(&mut self, lengths: &Lengths) {
        for (number, length) in lengths {
            self.packs
                .entry(*number)
                .and_modify(|pack| pack.synced = pack.synced.max(*length).min(pack.length));
        }
    }

    /// What [`Self::open`] may later take on trust.
    pub fn synced(&self) -> (Lengths, impl Iterator<Item = (&Hash, &Place)>) {
        let is_synced =
            |place: &Place| self.packs.get(&place.pack).is_some_and(|pack| place.offset < pack.synced);
        let lengths = self.packs.iter().map(|(number, pack)| (*number, pack.synced)).collect();
        (lengths, self.places.iter().filter(move |(_, place)| is_synced(place)))
    }

    /// Rewrites, one at a time, each pack of which more than a quarter is not live. `thoroughly`: any of it.
    pub fn keep_only(&mut self, live: &HashSet<Hash>, thoroughly: bool) -> io::Result<()> {
        let mut kept: BTreeMap<u32, Vec<(Hash, u32)>> =
            self.packs.keys().map(|pack| (*pack, Vec::new())).collect();
        for (hash, place) in self.places.iter().filter(|(hash, _)| live.contains(hash)) {
            kept.entry(place.pack).or_default().push((*hash, place.length));
        }
        kept.retain(|number, objects| {
            let length = self.packs.get(number).map_or(0, |pack| pack.length);
            length - objects.iter().map(|(_, length)| length).sum::<u32>()
                > if thoroughly { 0 } else { length / 4 }
        });
        if self.packs.last_key_value().is_some_and(|(last, _)| kept.contains_key(last)) {
            self.start_pack()?;
        }
        // The emptiest first, which makes room on a full disk for copying the others.
        let mut kept = Vec::from_iter(kept);
        kept.sort_by_key(|(_, objects)| objects.len());
        for (number, objects) in kept {
            for (hash, _) in objects {
                self.put(hash, &self.stored(&hash)?)?;
            }
            let (files, lengths) = self.unsynced();
            files.iter().try_for_each(|file| file.sync_data())?;
            self.note_synced(&lengths);
            fs::remove_file(self.path(number))?;
            self.packs.remove(&number);
            self.places.retain(|_, place| place.pack != number);
        }
        Ok(())
    }
}
