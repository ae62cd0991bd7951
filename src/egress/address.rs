//! How near to this machine an address is, and which are never reached.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use crate::provider_api::Reach;

/// Clouds' metadata services, beside those that are link-local.
const METADATA: [Ipv4Addr; 3] =
    [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(192, 0, 0, 192)];
const METADATA_6: [Ipv6Addr; 2] =
    [Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254), Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)];

/// `None` for an address that no yes can open.
pub fn reach_of(address: IpAddr) -> Option<Reach> {
    // Only an address of our own can be bound.
    let is_own = || UdpSocket::bind((address, 0)).is_ok();
    by_number(address)
        .map(|reach| if reach < Reach::OwnAddress && is_own() { Reach::OwnAddress } else { reach })
}

fn by_number(address: IpAddr) -> Option<Reach> {
    match unwrapped(address) {
        IpAddr::V4(address) => match address.octets() {
            [0 | 224.., ..] | [169, 254, ..] => None,
            _ if METADATA.contains(&address) => None,
            [127, ..] => Some(Reach::Loopback),
            [100, 64..128, ..] => Some(Reach::Private),
            _ => Some(if address.is_private() { Reach::Private } else { Reach::Public }),
        },
        IpAddr::V6(address) => match address.segments() {
            [0xfe80..0xfec0 | 0xff00.., ..] => None,
            [first, second, ..] if METADATA_6.iter().any(|it| it.segments()[..2] == [first, second]) => None,
            _ if address.is_loopback() => Some(Reach::Loopback),
            [0xfc00..0xfe00 | 0xfec0..0xff00, ..] => Some(Reach::Private),
            _ => Some(Reach::Public),
        },
    }
}

/// The IPv4 address within a mapped, compatible, NAT64 or 6to4 one.
pub fn unwrapped(address: IpAddr) -> IpAddr {
    let IpAddr::V6(wrapped) = address else { return address };
    match wrapped.segments() {
        _ if wrapped.is_loopback() => address,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0x64, 0xff9b, _, _, _, _, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_address_has_its_reach() {
        let never = "169.254.169.254 169.254.0.1 100.100.100.200 168.63.129.16 0.0.0.0 224.0.0.1 255.255.255.255 :: fe80::1 \
                     ff02::1 fd00:ec2::254 fd00:ec2::23 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::";
        let kinds = [
            (never, None),
            ("127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 ::127.0.0.1", Some(Reach::Loopback)),
            ("10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1 64:ff9b::10.0.0.1", Some(Reach::Private)),
            ("203.0.113.7 172.32.0.1 100.128.0.1 198.18.0.9 2001:db8::1", Some(Reach::Public)),
        ];
        for (addresses, expected) in kinds {
            for address in addresses.split_whitespace() {
                assert_eq!(by_number(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
