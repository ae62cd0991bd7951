//! A sandbox's network policy at Vercel.

use serde_json::{Map, Value, json};

use crate::config::Settings;
use crate::failure::Result;
use crate::providers::cloud::{Egress, refuse};

pub fn check(settings: &Settings, egress: &Egress) -> Result<()> {
    match egress.list().filter(|list| list.names.is_empty()).and_then(|list| list.ranges.first()) {
        Some(range) => {
            refuse(settings, range, "at Vercel a list of addresses alone leaves DNS open; list a name too")
        }
        None => Ok(()),
    }
}

pub fn policy(egress: &Egress) -> Value {
    match egress {
        Egress::Open => json!({"mode": "allow-all"}),
        Egress::Off => json!({"mode": "deny-all"}),
        Egress::Only(list) => {
            // Vercel decrypts TLS only for a name that has rules.
            let names: Map<_, _> = list.names.iter().map(|name| (name.clone(), json!([]))).collect();
            let mut policy = json!({"allow": names});
            if !list.ranges.is_empty() {
                policy["subnets"] = json!({"allow": list.ranges});
            }
            policy
        }
    }
}
