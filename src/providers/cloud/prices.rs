//! What a size costs, from the dated table in `assets/` under the user's own rates.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::config::Settings;
use crate::failure::{Result, bail};
use crate::text::{suggestion, visible};

const OVERRIDES: &str = "hermes_sandbox.prices";

/// Dollars an hour, by item: `vcpu`, `memory_gib`, `gpu_h100`. `disk_gib` is accepted, but no estimate has it.
type Rates = BTreeMap<String, f64>;

/// How many of each item of the price table a sandbox is billed for.
pub type Usage = Vec<(String, f64)>;

#[derive(Deserialize)]
struct PriceList {
    date: String,
    source: String,
    rates: Rates,
}

static TABLE: LazyLock<BTreeMap<String, PriceList>> =
    LazyLock::new(|| serde_yaml::from_str(include_str!("../../../assets/prices.yaml")).unwrap_or_default());

/// `None` when an item has no price: a partial sum would pass for the whole.
pub fn hourly(settings: &Settings, vendor: &str, usage: &Usage) -> Result<Option<f64>> {
    total(vendor, usage, &overrides(settings, vendor)?)
}

/// Where the rates come from, for a diagnosis.
pub fn origin(settings: &Settings, vendor: &str) -> Result<String> {
    let listed = TABLE.get(vendor).map(|list| format!("list prices of {}, from {}", list.date, list.source));
    let own = (!overrides(settings, vendor)?.is_empty()).then(|| format!("your {OVERRIDES}.{vendor}"));
    Ok([own, listed].into_iter().flatten().collect::<Vec<_>>().join(", then "))
}

fn overrides(settings: &Settings, vendor: &str) -> Result<Rates> {
    Ok(settings.config().read(&format!("{OVERRIDES}.{vendor}"))?.unwrap_or_default())
}

fn total(vendor: &str, usage: &Usage, own: &Rates) -> Result<Option<f64>> {
    const ITEMS: [&str; 3] = ["vcpu", "memory_gib", "disk_gib"];
    for (item, rate) in own {
        let problem = if !ITEMS.contains(&item.as_str()) && !item.starts_with("gpu_") {
            format!("is not vcpu, memory_gib, disk_gib or gpu_NAME.{}", suggestion(item, ITEMS))
        } else if !rate.is_finite() || *rate < 0.0 {
            "must be zero or more dollars an hour.".into()
        } else {
            continue;
        };
        let item = visible(item);
        bail!(NeedsSetup, "{OVERRIDES}.{vendor}.{item} in config.yaml {problem}");
    }
    // A GPU's name is written in capitals everywhere else.
    let own = |item: &str| own.iter().find(|(name, _)| name.eq_ignore_ascii_case(item)).map(|(_, rate)| rate);
    let rate = |item: &String| own(item).or_else(|| TABLE.get(vendor)?.rates.get(item));
    let costs = usage.iter().map(|(item, amount)| Some(rate(item)? * amount));
    Ok(costs.sum::<Option<f64>>().filter(|_| !usage.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items<T: FromIterator<(String, f64)>>(pairs: &[(&str, f64)]) -> T {
        pairs.iter().map(|(item, amount)| (item.to_string(), *amount)).collect()
    }

    #[test]
    fn the_table_gives_the_vendors_own_example() {
        let cost = total("e2b", &items(&[("vcpu", 2.0), ("memory_gib", 0.5)]), &Rates::new());
        assert_eq!(format!("{:.3}", cost.unwrap().unwrap()), "0.109");
    }

    #[test]
    fn an_unpriced_item_leaves_the_cost_unknown_until_the_user_prices_it() {
        let usage = items(&[("vcpu", 2.0), ("gpu_new", 1.0)]);
        assert_eq!(total("modal", &usage, &Rates::new()), Ok(None));
        assert_eq!(total("modal", &usage, &items(&[("vcpu", 0.25), ("gpu_NEW", 3.0)])), Ok(Some(3.5)));
    }

    #[test]
    fn a_mistyped_override_is_an_error() {
        let message = |own| total("e2b", &Usage::new(), &items(&[own])).unwrap_err().message;
        assert!(message(("vcpus", 1.0)).contains("Did you mean `vcpu`?"));
        assert!(message(("vcpu", -1.0)).contains("zero or more"));
    }
}
