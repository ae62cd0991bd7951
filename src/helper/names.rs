//! A sandbox's name server. It forwards nothing, as a query could carry data out: it makes up an address for each
//! name, which tells the name again when a program connects.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;

use super::capture::OWN_ADDRESS;
use super::message::AddressRange;

const MOST_NAMES: usize = 20_000;
const HEADER: usize = 12;
const LONGEST_NAME: usize = 253;
const TYPE_A: [u8; 4] = [0, 1, 0, 1];
const SECONDS_TO_LIVE: u32 = 3600;
const FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

pub struct Names {
    range: AddressRange,
    /// An address is never given to a second name.
    known: HashMap<Ipv4Addr, String>,
}

impl Names {
    pub fn new(range: AddressRange) -> Self {
        Self { range, known: HashMap::new() }
    }

    pub fn name_of(&self, address: Ipv4Addr) -> Option<&String> {
        self.known.get(&address)
    }

    pub fn is_made_up(&self, address: Ipv4Addr) -> bool {
        address.to_bits().wrapping_sub(self.range.first) < self.range.size
    }

    /// `None` for what is no query. Other types than `A` get an empty answer.
    pub fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (name, end) = question(query)?;
        let mut reply = query.get(..end + TYPE_A.len())?.to_vec();
        let address = match name {
            Some(name) if reply.ends_with(&TYPE_A) => self.address_of(name).map(Some).ok_or(FAILURE),
            Some(_) => Ok(None),
            None => Err(NO_SUCH_NAME),
        };
        let (is_reply, recursion_wanted, recursion_available) = (0x80, query[2] & 1, 0x80);
        let (code, answers) = (address.err().unwrap_or(0), u8::from(matches!(address, Ok(Some(_)))));
        let header = [is_reply | recursion_wanted, recursion_available | code, 0, 1, 0, answers, 0, 0, 0, 0];
        reply[2..HEADER].copy_from_slice(&header);
        if let Ok(Some(address)) = address {
            let same_name = [0xc0, HEADER as u8];
            reply.extend(
                [&same_name[..], &TYPE_A, &SECONDS_TO_LIVE.to_be_bytes(), &[0, 4], &address.octets()]
                    .concat(),
            );
        }
        Some(reply)
    }

    /// By the name's hash, so that an address which a program kept from before a restart leads to no other name.
    fn address_of(&mut self, name: String) -> Option<Ipv4Addr> {
        if name == "localhost" || name.ends_with(".localhost") {
            return Some(Ipv4Addr::LOCALHOST);
        }
        let (mut hasher, AddressRange { first, size }) = (DefaultHasher::new(), self.range);
        name.hash(&mut hasher);
        let start = hasher.finish() as u32;
        let mut candidates =
            (0..size).map(|step| Ipv4Addr::from_bits(first + start.wrapping_add(step) % size));
        let address =
            candidates.find(|it| *it != OWN_ADDRESS && self.known.get(it).is_none_or(|it| *it == name))?;
        let has_room = self.known.len() < MOST_NAMES.min(size as usize / 2);
        (has_room || self.known.contains_key(&address)).then(|| (self.known.insert(address, name), address).1)
    }
}

/// The name in lower case, unless it has bytes that no host's has, and where it ends.
fn question(query: &[u8]) -> Option<(Option<String>, usize)> {
    let [_, _, 0..8, _, 0, 1, ..] = query.get(..HEADER)? else { return None };
    let (mut labels, mut at) = (Vec::new(), HEADER);
    loop {
        let length = usize::from(*query.get(at).filter(|length| **length < 64)?);
        let label = query.get(at + 1..at + 1 + length)?;
        at += 1 + length;
        if label.is_empty() {
            break;
        }
        labels.push(label);
    }
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    let name = String::from_utf8_lossy(&labels.join(&b'.')).to_ascii_lowercase();
    let is_host = (1..=LONGEST_NAME).contains(&name.len()) && labels.iter().copied().flatten().all(is_plain);
    Some(((is_host && !name.ends_with(".arpa")).then_some(name), at))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RANGE: AddressRange = AddressRange { first: 0xc612_0000, size: 1024 };

    fn query(labels: &[&[u8]], kind: u8) -> Vec<u8> {
        let name = labels.iter().flat_map(|label| [&[label.len() as u8], *label].concat());
        [7, 9, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(name).chain([0, 0, kind, 0, 1]).collect()
    }

    fn address(reply: &[u8]) -> Option<Ipv4Addr> {
        (reply[7] == 1).then(|| Ipv4Addr::from(*reply.last_chunk::<4>().unwrap()))
    }

    #[test]
    fn a_name_keeps_its_address_and_the_table_is_bounded() {
        let mut names = Names::new(RANGE);
        let mut look_up =
            |name: String| address(&names.answer(&query(&[name.as_bytes(), b"test"], 1)).unwrap());
        let given: Vec<_> = (0..1000).filter_map(|number| look_up(format!("Host{number}"))).collect();
        assert_eq!(given.len(), 512);
        assert_eq!(look_up("host7".into()), Some(given[7]));
        for (number, address) in given.iter().enumerate() {
            assert_eq!(names.name_of(*address), Some(&format!("host{number}.test")));
        }
    }

    #[test]
    fn only_a_hosts_name_gets_an_address() {
        let mut names = Names::new(RANGE);
        let mut answer =
            |labels: &[&[u8]], kind| names.answer(&query(labels, kind)).map(|it| (it[3] & 15, address(&it)));
        assert_eq!(answer(&[b"example", b"test"], 28), Some((0, None)));
        assert_eq!(answer(&[b"good.test", b"evil"], 1), Some((NO_SUCH_NAME, None)));
        assert_eq!(answer(&[b"\x1b[2J"], 1), Some((NO_SUCH_NAME, None)));
        assert_eq!(answer(&[b"app", b"localhost"], 1), Some((0, Some(Ipv4Addr::LOCALHOST))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_query_gives_no_panic_and_no_strange_name(
            labels in prop::collection::vec("[a-zA-Z0-9-]{1,63}", 1..6),
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
            cut: Option<prop::sample::Index>,
        ) {
            let mut bytes = query(&Vec::from_iter(labels.iter().map(String::as_bytes)), 1);
            damage.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            cut.iter().for_each(|cut| bytes.truncate(cut.index(bytes.len())));
            let mut names = Names::new(RANGE);
            let reply = names.answer(&bytes);
            prop_assert!(reply.is_some() || !damage.is_empty() || cut.is_some());
            prop_assert!(reply.is_none_or(|reply| reply[..2] == bytes[..2] && reply.len() <= bytes.len() + 16));
            for name in names.known.values() {
                prop_assert!(name.len() <= LONGEST_NAME);
                prop_assert!(name.bytes().all(|it| it.is_ascii_lowercase() || b"0123456789-_.".contains(&it)));
            }
        }
    }
}
