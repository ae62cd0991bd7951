//! A sandbox's outbound policy at Modal.

use super::wire::{AnyRoute, OutboundPolicy, Redirect, Route, Targets};
use crate::providers::cloud::Egress;

/// The first route that matches wins. A `tls` route never decrypts, and a final block filters DNS too.
pub fn policy(egress: &Egress) -> OutboundPolicy {
    let targets = |entries: &[String]| (!entries.is_empty()).then(|| Targets { entries: entries.into() });
    let mut routes = Vec::new();
    if let Some(list) = egress.list() {
        routes.extend(targets(&list.names).map(|names| Route { tls: Some(names), ..Route::default() }));
        routes.extend(targets(&list.ranges).map(|ranges| Route { ip: Some(ranges), ..Route::default() }));
    }
    let redirect = (*egress != Egress::Open).then_some(Redirect { block: Some(()) });
    routes.push(Route { any: Some(AnyRoute { redirect }), ..Route::default() });
    OutboundPolicy { tls_decryption: Some(()), routes }
}
