//! Translates `docker_extra_args`, which are flags of `docker run`, into the API's terms.

use std::path::Path;

use serde_json::{Value, json};

use super::{Blueprint, push};
use crate::config::{Env, Settings};
use crate::failure::{Failure, Result, bail, failure};
use crate::providers::docker::volume::Volume;
use crate::text::suggestion;

pub const KEY: &str = "docker_extra_args";

/// What a flag does. A `&str` is a field of `HostConfig`, or with a leading slash, of the container.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Switch(&'static str),
    Text(&'static str),
    Integer(&'static str),
    Size(&'static str),
    List(&'static str),
    /// A map's entry, split at this character.
    Pair(&'static str, char),
    Cpus,
    Device,
    Entrypoint,
    Gpus,
    Mount,
    Platform,
    Publish,
    Pull,
    Ulimit,
    Variable,
    Volume,
}

const FLAGS: &[(&[&str], Effect)] = &[
    (&["--add-host"], Effect::List("ExtraHosts")),
    (&["--cap-add"], Effect::List("CapAdd")),
    (&["--cap-drop"], Effect::List("CapDrop")),
    (&["--cgroup-parent"], Effect::Text("CgroupParent")),
    (&["--cpu-shares", "-c"], Effect::Integer("CpuShares")),
    (&["--cpus"], Effect::Cpus),
    (&["--cpuset-cpus"], Effect::Text("CpusetCpus")),
    (&["--device"], Effect::Device),
    (&["--dns"], Effect::List("Dns")),
    (&["--dns-option"], Effect::List("DnsOptions")),
    (&["--dns-search"], Effect::List("DnsSearch")),
    (&["--entrypoint"], Effect::Entrypoint),
    (&["--env", "-e"], Effect::Variable),
    (&["--gpus"], Effect::Gpus),
    (&["--group-add"], Effect::List("GroupAdd")),
    (&["--hostname", "-h"], Effect::Text("/Hostname")),
    (&["--init"], Effect::Switch("Init")),
    (&["--ipc"], Effect::Text("IpcMode")),
    (&["--label", "-l"], Effect::Pair("/Labels", '=')),
    (&["--memory", "-m"], Effect::Size("Memory")),
    (&["--memory-reservation"], Effect::Size("MemoryReservation")),
    (&["--memory-swap"], Effect::Size("MemorySwap")),
    (&["--mount"], Effect::Mount),
    (&["--network", "--net"], Effect::Text("NetworkMode")),
    (&["--pids-limit"], Effect::Integer("PidsLimit")),
    (&["--platform"], Effect::Platform),
    (&["--publish", "-p"], Effect::Publish),
    (&["--pull"], Effect::Pull),
    (&["--read-only"], Effect::Switch("ReadonlyRootfs")),
    (&["--runtime"], Effect::Text("Runtime")),
    (&["--security-opt"], Effect::List("SecurityOpt")),
    (&["--shm-size"], Effect::Size("ShmSize")),
    (&["--sysctl"], Effect::Pair("Sysctls", '=')),
    (&["--tmpfs"], Effect::Pair("Tmpfs", ':')),
    (&["--ulimit"], Effect::Ulimit),
    (&["--user", "-u"], Effect::Text("/User")),
    (&["--userns"], Effect::Text("UsernsMode")),
    (&["--volume", "-v"], Effect::Volume),
    (&["--workdir", "-w"], Effect::Text("/WorkingDir")),
];

struct Flag {
    name: &'static str,
    effect: Effect,
    value: String,
}

/// Returns the flags that shaped the container, as a person would read them.
pub fn apply(settings: &Settings, blueprint: &mut Blueprint) -> Result<String> {
    let mut applied = Vec::new();
    for Flag { name, effect, value } in parse(&settings.list(KEY)?)? {
        match effect {
            Effect::Variable => continue,
            Effect::Volume => blueprint.volumes.push(Volume::parse(&value, settings.env(), KEY)?),
            Effect::Mount => blueprint.volumes.push(Volume::parse_long(&value, KEY)?),
            _ => translate(effect, &value, blueprint).ok_or_else(|| {
                failure!(NeedsSetup, "{KEY}: `{value}` is not a value that {name} takes. Correct it.")
            })?,
        }
        applied.push(format!("{name} {value}"));
    }
    Ok(applied.join(" "))
}

/// Those of `-e NAME=value`, and the names of `-e NAME`. They go to each run, never to the engine.
pub fn variables(settings: &Settings) -> Result<(Env, Vec<String>)> {
    let (mut values, mut names) = (Env::new(), Vec::new());
    for flag in parse(&settings.list(KEY)?)?.into_iter().filter(|flag| flag.effect == Effect::Variable) {
        match flag.value.split_once('=') {
            Some((name, value)) => values.extend([(name.into(), value.into())]),
            None => names.push(flag.value),
        }
    }
    Ok((values, names))
}

/// Puts each profile in the place of its file's name, as the `docker` command does. Podman takes the name.
pub fn read_seccomp_profiles(blueprint: &mut Blueprint) -> Result<()> {
    for option in blueprint.field("SecurityOpt").as_array_mut().into_iter().flatten() {
        let profile = option.as_str().and_then(|option| option.strip_prefix("seccomp="));
        let Some(path) = profile.filter(|profile| profile.starts_with('/')).map(Path::new) else { continue };
        let profile = std::fs::read_to_string(path)
            .map_err(|error| failure!(NeedsSetup, "{KEY}: {}", Failure::file("read", path, &error)))?;
        *option = format!("seccomp={profile}").into();
    }
    Ok(())
}

/// Its messages name flags alone, since a value may be a secret.
fn parse(arguments: &[String]) -> Result<Vec<Flag>> {
    let known = || FLAGS.iter().flat_map(|(names, effect)| names.iter().map(move |name| (*name, *effect)));
    let (mut flags, mut rest) = (Vec::new(), arguments.iter().enumerate());
    while let Some((index, argument)) = rest.next() {
        let (written, attached) = match argument.split_at_checked(2) {
            Some(("--", _)) => argument
                .split_once(['=', ' '])
                .map_or((argument.as_str(), None), |(name, value)| (name, Some(value))),
            Some((name, value)) if name.starts_with('-') => {
                (name, Some(value.trim_start_matches(['=', ' '])).filter(|value| !value.is_empty()))
            }
            _ => {
                bail!(NeedsSetup, "{KEY}: item {} is not a flag. Remove it.", index + 1);
            }
        };
        let Some((name, effect)) = known().find(|(name, _)| *name == written) else {
            let suggestion = suggestion(written, known().map(|(name, _)| name).filter(|name| name.len() > 2));
            bail!(NeedsSetup, "{KEY}: {written} is not supported. Remove it.{suggestion}");
        };
        let value = match effect {
            Effect::Switch(_) => attached.or(Some("true")),
            _ => attached.or_else(|| rest.next().map(|(_, value)| value.as_str())),
        };
        let value = value.ok_or_else(|| failure!(NeedsSetup, "{KEY}: {name} needs a value. Add one."))?;
        flags.push(Flag { name, effect, value: value.into() });
    }
    Ok(flags)
}

fn translate(effect: Effect, value: &str, blueprint: &mut Blueprint) -> Option<()> {
    match effect {
        Effect::Switch(field) => *blueprint.field(field) = value.parse::<bool>().ok()?.into(),
        Effect::Text(field) => *blueprint.field(field) = value.into(),
        Effect::Integer(field) => *blueprint.field(field) = value.parse::<i64>().ok()?.into(),
        Effect::Size(field) => *blueprint.field(field) = bytes(value)?.into(),
        Effect::List(field) => push(blueprint.field(field), value.into()),
        Effect::Pair(field, separator) => {
            let (key, value) = value.split_once(separator).unwrap_or((value, ""));
            blueprint.field(field)[key] = value.into();
        }
        Effect::Cpus => *blueprint.field("NanoCpus") = ((amount(value)? * 1e9) as i64).into(),
        Effect::Device => push(blueprint.field("Devices"), device(value)?),
        Effect::Entrypoint => *blueprint.field("/Entrypoint") = json!([value]),
        Effect::Gpus => push(blueprint.field("DeviceRequests"), gpus(value)?),
        Effect::Platform => blueprint.image.platform = value.into(),
        Effect::Publish => {
            let (port, binding) = published(value)?;
            blueprint.field("/ExposedPorts")[&port] = json!({});
            push(&mut blueprint.field("PortBindings")[&port], binding);
        }
        Effect::Pull => blueprint.image.policy = serde_json::from_value(value.into()).ok()?,
        Effect::Ulimit => {
            let (name, limits) = value.split_once('=')?;
            let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
            let (soft, hard) = (soft.parse::<i64>().ok()?, hard.parse::<i64>().ok()?);
            push(blueprint.field("Ulimits"), json!({"Name": name, "Soft": soft, "Hard": hard}));
        }
        Effect::Mount | Effect::Variable | Effect::Volume => {}
    }
    Some(())
}

fn amount(text: &str) -> Option<f64> {
    text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0)
}

/// `512m`, `1.5GB`; `-1` is no limit.
pub fn bytes(text: &str) -> Option<i64> {
    if text == "-1" {
        return Some(-1);
    }
    let text = text.to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    Some((amount(digits.trim())? * 1024_f64.powi(power as i32)) as i64)
}

/// `HOST[:INSIDE][:PERMISSIONS]`
fn device(spec: &str) -> Option<Value> {
    let (host, inside, permissions) = match spec.split(':').collect::<Vec<_>>()[..] {
        [host] => (host, host, "rwm"),
        [host, inside] if inside.starts_with('/') => (host, inside, "rwm"),
        [host, permissions] => (host, host, permissions),
        [host, inside, permissions] => (host, inside, permissions),
        _ => return None,
    };
    host.starts_with('/')
        .then(|| json!({"PathOnHost": host, "PathInContainer": inside, "CgroupPermissions": permissions}))
}

/// `all`, a count, or `device=0,1`
fn gpus(spec: &str) -> Option<Value> {
    let mut request = json!({"Capabilities": [["gpu"]]});
    match spec.trim_matches('"').strip_prefix("device=") {
        Some(devices) => request["DeviceIDs"] = devices.split(',').collect(),
        None if spec == "all" => request["Count"] = (-1).into(),
        None => request["Count"] = spec.parse::<u16>().ok()?.into(),
    }
    Some(request)
}

/// `[[ADDRESS:][HOST_PORT]:]PORT[/PROTOCOL]`
fn published(spec: &str) -> Option<(String, Value)> {
    let (spec, protocol) = spec.split_once('/').unwrap_or((spec, "tcp"));
    let mut parts = spec.rsplitn(3, ':');
    let port: u16 = parts.next()?.parse().ok()?;
    let (host_port, address) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let binding = json!({"HostIp": address.trim_matches(['[', ']']), "HostPort": host_port});
    (host_port.is_empty() || host_port.parse::<u16>().is_ok())
        .then(|| (format!("{port}/{protocol}"), binding))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split('|').map(Into::into).collect()
    }

    #[test]
    fn a_flag_is_read_however_it_is_spelled() {
        for line in ["--memory|1g", "--memory=1g", "--memory 1g", "-m|1g", "-m1g", "-m=1g"] {
            let flags = parse(&words(line)).unwrap();
            let read: Vec<_> = flags
                .iter()
                .map(|flag| (flag.effect == Effect::Size("Memory"), bytes(&flag.value)))
                .collect();
            assert_eq!(read, [(true, Some(1 << 30))], "{line}");
        }
    }

    #[test]
    fn a_refusal_names_the_flag_and_never_the_value() {
        for (line, expected) in [
            ("--volumes-from=canary", "--volumes-from is not supported"),
            ("--memroy|canary", "Did you mean `--memory`?"),
            ("-Xcanary", "-X is not supported"),
            ("--init|canary", "item 2"),
            ("--dns", "needs a value"),
            ("é", "item 1"),
        ] {
            let message = parse(&words(line)).err().unwrap().message;
            assert!(message.contains(expected) && !message.contains("canary"), "{message}");
        }
    }

    #[test]
    fn values_are_read_as_docker_reads_them() {
        assert_eq!(["10", "1.5k", "2GB", "1MiB"].map(bytes), [10, 1536, 2 << 30, 1 << 20].map(Some));
        assert_eq!(["", "g", "-2", "1x", "inf"].map(bytes), [None; 5]);
        let binding = json!({"HostIp": "::1", "HostPort": "8080"});
        assert_eq!(published("[::1]:8080:80/udp"), Some(("80/udp".into(), binding)));
        assert_eq!(published("80-90"), None);
        assert_eq!(gpus("\"device=0,2\"").unwrap()["DeviceIDs"], json!(["0", "2"]));
        assert_eq!(gpus("all").unwrap()["Count"], -1);
        assert_eq!(device("/dev/fuse:r").unwrap()["PathInContainer"], "/dev/fuse");
    }
}
