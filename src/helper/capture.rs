//! Has the kernel turn every outgoing TCP connection and every DNS query to one port of a sandbox's loopback.
//! The sandbox has no other interface, so whatever fails here leaves it with no network.
//!
//! The numbers are those of `linux/rtnetlink.h` and `linux/netfilter/nf_tables.h`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::netlink::{Netlink, Topic, attribute, message, nested};

/// The argument that makes the helper do this and exit.
pub const CAPTURE: &str = "__capture";
/// Above the range from which the kernel picks ports.
pub const PORT: u16 = 61080;
/// With only loopback addresses, a look-up with `AI_ADDRCONFIG` fails.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

const INET: u8 = 2;
const INET6: u8 = 10;
const TCP: u8 = 6;
const UDP: u8 = 17;
const DNS: u16 = 53;
const CREATE: u16 = 0x400;
const REPLACE: u16 = 0x100;
const APPEND: u16 = 0x800;
const NFTABLES: u16 = 10;
const NAME: &[u8] = b"hermes_sandbox\0";

/// It takes `CAP_NET_ADMIN`, and may be done twice. Gives the socket through which to [`divert`].
pub fn install() -> io::Result<Netlink> {
    let mut filter = Netlink::open(Topic::Filter)?;
    let mut routes = Netlink::open(Topic::Routes)?;
    divert(&mut filter, &[])?;
    routes.exchange(&[own_address(), local_route(INET)].concat())?;
    // Many containers have no IPv6 at all.
    let outward = [protocol_is(TCP), compare(Field::Destination6, false, &Ipv6Addr::LOCALHOST.octets())];
    let _ = filter
        .exchange(&rules(INET6, &[outward.concat()]))
        .and_then(|_| routes.exchange(&local_route(INET6)));
    Ok(filter)
}

/// Sets the rules, under which connections to these ports of 127.0.0.1 are turned too.
pub fn divert(filter: &mut Netlink, ports: &[u16]) -> io::Result<()> {
    let to = |is_equal, start: &[u8]| compare(Field::Destination, is_equal, start);
    let outward = [protocol_is(TCP), to(false, &[127]), to(false, &OWN_ADDRESS.octets())].concat();
    let diverted = |port: &u16| [protocol_is(TCP), to(true, &[127, 0, 0, 1]), port_is(*port)].concat();
    filter.exchange(&rules(INET, &Vec::from_iter(ports.iter().map(diverted).chain([outward])))).map(drop)
}

fn own_address() -> Vec<u8> {
    const NEW_ADDRESS: u16 = 20;
    const LOCAL: u16 = 2;
    let body = [&[INET, 32, 0, 0][..], &1u32.to_ne_bytes(), &attribute(LOCAL, &OWN_ADDRESS.octets())];
    message(NEW_ADDRESS, CREATE | REPLACE, &body.concat())
}

/// Makes every address our own, so that UDP is refused at once. Under an ordinary route it would hang.
fn local_route(family: u8) -> Vec<u8> {
    const NEW_ROUTE: u16 = 24;
    const INTERFACE: u16 = 4;
    const SOURCE: u16 = 7;
    let (local_table, by_hand, host_scope, local) = (255, 3, 254, 2);
    let mut body = vec![family, 0, 0, 0, local_table, by_hand, host_scope, local, 0, 0, 0, 0];
    body.extend(attribute(INTERFACE, &1u32.to_ne_bytes()));
    if family == INET {
        body.extend(attribute(SOURCE, &OWN_ADDRESS.octets()));
    }
    message(NEW_ROUTE, CREATE | REPLACE, &body)
}

/// One transaction, after which our chain turns DNS and whatever meets one of the conditions.
fn rules(family: u8, conditions: &[Vec<u8>]) -> Vec<u8> {
    let (new_table, new_chain, new_rule, delete_rules) = (0, 3, 6, 8);
    let order = |kind: u16, flags, attributes: &[Vec<u8>]| {
        let body = [vec![family, 0, 0, 0], attribute(1, NAME), attributes.concat()].concat();
        message(NFTABLES << 8 | kind, flags, &body)
    };
    let [begin, end] = [16, 17].map(|kind| message(kind, 0, &[[0, 0], NFTABLES.to_be_bytes()].concat()));
    let (output_hook, priority) = (3, -100);
    let hook = nested(4, &[number(1, output_hook), number(2, priority)]);
    let mut batch = vec![
        begin,
        order(new_table, CREATE, &[]),
        order(new_chain, CREATE, &[attribute(3, NAME), hook, attribute(7, b"nat\0")]),
        order(delete_rules, 0, &[attribute(2, NAME)]),
    ];
    let port = expression("immediate", &[number(1, 1), nested(2, &[attribute(1, &PORT.to_be_bytes())])]);
    for condition in conditions.iter().cloned().chain([[protocol_is(UDP), port_is(DNS)].concat()]) {
        let steps = nested(4, &[condition, port.clone(), expression("redir", &[number(1, 1)])]);
        batch.push(order(new_rule, CREATE | APPEND, &[attribute(2, NAME), steps]));
    }
    [batch.concat(), end].concat()
}

enum Field {
    Protocol,
    Destination,
    Destination6,
    Port,
}

fn protocol_is(protocol: u8) -> Vec<u8> {
    compare(Field::Protocol, true, &[protocol])
}

fn port_is(port: u16) -> Vec<u8> {
    compare(Field::Port, true, &port.to_be_bytes())
}

/// Loads the start of a field into register 1, and ends the rule unless it compares as wanted.
fn compare(field: Field, is_equal: bool, start: &[u8]) -> Vec<u8> {
    let (network_header, transport_header, transport_protocol) = (1, 2, 16);
    let payload = |header, offset| {
        expression(
            "payload",
            &[number(1, 1), number(2, header), number(3, offset), number(4, start.len() as i32)],
        )
    };
    let load = match field {
        Field::Protocol => expression("meta", &[number(1, 1), number(2, transport_protocol)]),
        Field::Destination => payload(network_header, 16),
        Field::Destination6 => payload(network_header, 24),
        Field::Port => payload(transport_header, 2),
    };
    let test = [number(1, 1), number(2, (!is_equal).into()), nested(3, &[attribute(1, start)])];
    [load, expression("cmp", &test)].concat()
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, format!("{name}\0").as_bytes()), nested(2, attributes)])
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}
